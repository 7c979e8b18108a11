package input

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/blas"
)

// trace returns a line of a cuBLASLt log with the given descriptors, in which $ stands for "type=R_16BF".
func trace(a, b, d, compute string) string {
	line := "[2026-01-01 00:00:00][cublasLt][7][Trace][cublasLtTSTMatmul]" +
		" A=0X100 Adesc=[" + a + "] B=0X200 Bdesc=[" + b + "] C=0X0 Cdesc=[" + d + "] D=0X300 Ddesc=[" + d + "]" +
		" computeDesc=[computeType=COMPUTE_32F" + compute + "] algo=[algoId=1] beta=?\n"
	return strings.ReplaceAll(line, "$", "type=R_16BF")
}

// linearTrace is the trace of PyTorch's F.linear(x[2,4], W[6,4]).
var linearTrace = trace("$ rows=4 cols=6 ld=4", "$ rows=4 cols=2 ld=4", "$ rows=6 cols=2 ld=6", " transa=OP_T")

// edited returns linearTrace with each old string of the pairs replaced by its new one.
func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(linearTrace) }

const (
	rowMajorA = "$ rows=6 cols=4 ld=4 order=ORDER_ROW"
	rowMajorB = "$ rows=4 cols=2 ld=2 order=ORDER_ROW"
	rowMajorD = "$ rows=6 cols=2 ld=2 order=ORDER_ROW"
)

// traces maps lines of a log to the shapes that they describe.
var traces = map[string]string{
	linearTrace: "2x6x4:bf16:nt",
	trace("$ rows=6 cols=4 ld=8", "$ rows=2 cols=4 ld=3", "$ rows=6 cols=2 ld=7", " transb=OP_T"): "2x6x4:bf16:tn:lda=3:ldb=8:ldc=7",

	edited("OP_T", "OP_T epilogue=EPILOGUE_GELU_BIAS biasPointer=0x1"): "2x6x4:bf16:nt:epilogue=bias_gelu",
	edited("R_16BF rows=6", "R_32F rows=6", "R_16BF", "R_16F"):         "2x6x4:f16:nt:out=f32",
	edited("R_16BF", "R_32F"):                                          "2x6x4:f32:nt",
	edited("R_16BF", "R_32F", "COMPUTE_32F", "COMPUTE_32F_FAST_TF32"):  "2x6x4:tf32:nt",

	trace("$ rows=6 cols=4 ld=6 batchCount=3", "$ rows=4 cols=2 ld=4 batchCount=3 stridedBatchOffset=16",
		"$ rows=6 cols=2 ld=6 batchCount=3 stridedBatchOffset=12", ""): "2x6x4:bf16:nn:batch=3:stride_a=16:stride_b=broadcast",

	trace(rowMajorA, rowMajorB, rowMajorD, ""):                           "6x2x4:bf16:nn",
	trace(rowMajorA, "$ rows=4 cols=2 ld=4", rowMajorD, ""):              "6x2x4:bf16:nt",
	trace(rowMajorA, "$ rows=4 cols=2 ld=4", "$ rows=6 cols=2 ld=6", ""): "2x6x4:bf16:nt",
}

func TestATraceGivesItsRowMajorShape(t *testing.T) {
	for line, shape := range traces {
		expect(t, read(t, line), shape+" ×1")
	}
}

func TestOnlyTheTracesInAProgramsOutputCount(t *testing.T) {
	text := "{'loss': 1.5}\nm,n,k\n1,2,3\n" + strings.Repeat("loading\n", 1<<17) +
		edited("Trace", "Api") + edited("TSTMatmul", "MatmulAlgoGetHeuristic") +
		" 10%|#  \r[rank0]: " + linearTrace + strings.TrimSpace(linearTrace) + linearTrace
	expect(t, read(t, text), "2x6x4:bf16:nt ×3")
}

func TestTracesThatCannotRunAreCountedByReason(t *testing.T) {
	cutShort, _, _ := strings.Cut(linearTrace, " transa")
	text := linearTrace +
		edited("R_16BF", "R_64F") +
		edited("R_16BF rows=4", "R_4F_E2M1 rows=4") +
		edited("R_16BF", "R_64F") +
		edited("R_16BF", "C_32F") +
		edited("R_16BF", "R_8I") +
		edited("R_16BF rows=6", "R_16F rows=6") +
		edited("OP_T", "OP_T epilogue=EPILOGUE_DGELU") +
		edited("ld=4", "ld=4 order=ORDER_COL32") +
		edited("cols=6", "cols=66") +
		cutShort
	expect(t, read(t, text), "2x6x4:bf16:nt ×1",
		"skipped 2 of its GEMMs, the first on line 2: "+string(blas.ErrFP64),
		"skipped 1 of its GEMMs, the first on line 3: "+string(blas.ErrNarrow),
		"skipped 1 of its GEMMs, the first on line 5: "+string(blas.ErrComplex),
		"skipped 1 of its GEMMs, the first on line 6: "+string(blas.ErrInteger),
		"skipped 1 of its GEMMs, the first on line 7: "+string(blas.ErrOtherTypes),
		"skipped 1 of its GEMMs, the first on line 8: "+string(blas.ErrEpilogue),
		"skipped 1 of its GEMMs, the first on line 9: "+string(blas.ErrLayout),
		"skipped 2 of its GEMMs, the first on line 10: "+string(errDamaged))
}

const tunableOps = `Validator,PT_VERSION,2.11.0
GemmTunableOp_BFloat16_TN,tn_6_2_4_ld_4_40_6,Default,0.02,- { function: matmul, M: 6 }
GemmAndBiasTunableOp_Half_NN,nn_6_2_4_ld_6_4_6
GemmStridedBatchedTunableOp_float_NT,nt_6_2_4_B_3_ld_6_2_8
GemmTunableOp_tf32_TN,tn_6_2_4
GemmTunableOp_tf32_TN,tn_6_2_4_ld_4_4_6
GemmTunableOp_double_NN,nn_6_2_4_ld_6_4_6
GemmTunableOp_c10::complex<float>_NN,nn_6_2_4_ld_6_4_6
ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,tn_16_16_16_ld_16_16_16_rw_0_bias_None
GroupedTunableOp_Half_NN,what_1
GemmTunableOp_float_TN,tn_6_1_4_ld_4_1_1
`

func TestTunableOpGivesRowMajorShapes(t *testing.T) {
	asSpreadsheet := strings.NewReplacer("Validator,PT_VERSION,2.11.0\n", "", ",", ";", "\n", "\r\n")
	for _, text := range []string{tunableOps, "sep=;\r" + asSpreadsheet.Replace(tunableOps)} {
		expect(t, read(t, text),
			"2x6x4:bf16:nt:lda=40 ×1", "2x6x4:f16:nn:epilogue=bias ×1", "2x6x4:f32:tn:batch=3:ldc=8 ×1", "2x6x4:tf32:nt ×2", "1x6x4:f32:nt ×1",
			"skipped 1 of its GEMMs, the first on line 7: "+string(blas.ErrFP64),
			"skipped 1 of its GEMMs, the first on line 8: "+string(blas.ErrComplex),
			"skipped 1 of its GEMMs, the first on line 9: "+string(errFNUZ),
			"skipped 1 of its GEMMs, the first on line 10: "+string(errOperator))
	}
}

func TestAnUnknownTypeIsSkippedAndNeverReadAsAnother(t *testing.T) {
	note := "skipped 1 of its GEMMs, the first on line 2: " + string(blas.ErrOtherTypes)
	expect(t, read(t, linearTrace+edited("R_16BF", "R_24X")), "2x6x4:bf16:nt ×1", note)
	expect(t, read(t, "GemmTunableOp_Half_TN,tn_6_2_4\nGemmTunableOp_unknown_TN,tn_6_2_4\n"), "2x6x4:f16:nt ×1", note)
}

func TestAMistakeInALogIsNamed(t *testing.T) {
	expectErrors(t, map[string]string{
		edited("Trace", "Api"):          "record it with CUBLASLT_LOG_LEVEL=2",
		edited("R_16BF", "R_64F"):       "no shapes that can be run",
		"Validator,PT_VERSION,2.11.0\n": "no shapes that can be run",

		tunableOps + "GemmTunableOp_Half_NN":                        `line 12: "GemmTunableOp_Half_NN" is not a TunableOp operator and its parameters`,
		tunableOps + "GemmTunableOp_Half_NN,nn_6_2_4_ld_6":          `line 12: "nn_6_2_4_ld_6" is not the parameters`,
		tunableOps + "GemmStridedBatchedTunableOp_Half_NN,nn_6_2_4": "line 12",
		tunableOps + "GemmTunableOp_Half_NN,nn_6_2_4_ld_6_4_5":      "line 12: invalid shape: LDC is 5",
	})
}
