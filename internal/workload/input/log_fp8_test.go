package input

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/blas"
)

// fp8Trace returns the trace of torch._scaled_mm(x[2,4], W[6,4].t()), with more fields in its compute descriptor.
// It then replaces each old string of the pairs by its new one. The fields are spelt as cuBLASLt 12.9 and 13.1 log them.
func fp8Trace(fields string, pairs ...string) string {
	line := trace("type=R_8F_E4M3 rows=4 cols=6 ld=4", "type=R_8F_E4M3 rows=4 cols=2 ld=4", "$ rows=6 cols=2 ld=6",
		" scaleType=R_32F transa=OP_T aScalePointer=0x4000 bScalePointer=0x5000 "+fields)
	return strings.NewReplacer(pairs...).Replace(line)
}

const (
	blockModes = "aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F"
	biasFields = "epilogue=EPILOGUE_BIAS biasPointer=0x6000"
)

// fp8Traces maps lines of a log to the shapes that they describe.
var fp8Traces = map[string]string{
	fp8Trace(""): "2x6x4:e4m3:nt",
	fp8Trace("", " aScalePointer=0x4000 bScalePointer=0x5000", ""): "2x6x4:e4m3:nt",
	fp8Trace("", "R_16BF", "R_16F"):                                "2x6x4:e4m3:nt:out=f16",
	fp8Trace("", "R_16BF", "R_32F"):                                "2x6x4:e4m3:nt:out=f32",
	fp8Trace("", "E4M3 rows=4 cols=2", "E5M2 rows=4 cols=2"):       "2x6x4:e5m2:nt:type_b=e4m3",

	fp8Trace("aScaleMode=OUTER_VEC_32F bScaleMode=OUTER_VEC_32F"): "2x6x4:e4m3:nt:scale_a=row:scale_b=row",
	fp8Trace("aScaleMode=OUTER_VEC_32F"):                          "2x6x4:e4m3:nt:scale_b=row",
	fp8Trace(blockModes):                                          "2x6x4:e4m3:nt:scale_a=1x128:scale_b=128x128",

	fp8Trace(biasFields):                                      "2x6x4:e4m3:nt:epilogue=bias",
	fp8Trace(biasFields + " biasDataType=14"):                 "2x6x4:e4m3:nt:epilogue=bias",
	fp8Trace(biasFields+" biasDataType=2", "R_16BF", "R_16F"): "2x6x4:e4m3:nt:out=f16:epilogue=bias",

	// D is row-major, so nothing changes places.
	fp8Trace("aScaleMode=VEC128_32F bScaleMode=BLK128x128_32F", "E4M3 rows=4 cols=2", "E5M2 rows=4 cols=2",
		"ld=6", "ld=2 order=ORDER_ROW"): "6x2x4:e4m3:nt:type_b=e5m2:scale_a=1x128:scale_b=128x128",
}

func TestAnFP8TraceGivesItsRowMajorTypesAndScales(t *testing.T) {
	for line, shape := range fp8Traces {
		expect(t, read(t, line), shape+" ×1")
	}
}

func TestFastAccumulationIsReadAsTheOrdinaryShapeWithANote(t *testing.T) {
	fast := fp8Trace("fastAccumulationFlag=1")
	expect(t, read(t, fp8Trace("")+fast+fast), "2x6x4:e4m3:nt ×3",
		"2 of its GEMMs asked for fast accumulation, which gemmtune does not use: they are read as ordinary FP8 shapes")
}

func TestAnFP8TraceThatCannotRunIsSkippedWithItsReason(t *testing.T) {
	for line, reason := range map[string]skipReason{
		fp8Trace("dScalePointer=0x8000", "R_16BF", "R_8F_E4M3"):                             blas.ErrFP8Output,
		fp8Trace("", "R_8F_E4M3 rows=4 cols=2", "R_16BF rows=4 cols=2"):                     blas.ErrOtherTypes,
		fp8Trace("aScaleMode=VEC16_UE4M3 bScaleMode=VEC16_UE4M3", "R_8F_E4M3", "R_4F_E2M1"): blas.ErrNarrow,
		fp8Trace("aScaleMode=VEC32_UE8M0 bScaleMode=VEC32_UE8M0"):                           blas.ErrMicroscaling,

		fp8Trace("amaxDPointer=0x9000"):  errOutputScale,
		fp8Trace("cScalePointer=0x7000"): errOutputScale,
		fp8Trace("dScalePointer=0x8000"): errOutputScale,

		fp8Trace("aScaleMode=VEC128_32F bScaleMode=VEC128_32F"):                         blas.ErrScaling,
		fp8Trace("aScaleMode=VEC128_32F bScaleMode=BLK128x128_32F"):                     blas.ErrScaling,
		fp8Trace("bScaleMode=MATMUL_MATRIX_SCALE_UNKNOWN"):                              blas.ErrScaling,
		fp8Trace("pointerMode=ALPHA_DEVICE_VECTOR_BETA_ZERO"):                           blas.ErrScaling,
		fp8Trace(blockModes+" transb=OP_T", "rows=4 cols=2 ld=4", "rows=2 cols=4 ld=2"): blas.ErrScaling,

		fp8Trace(biasFields + " biasDataType=2"): blas.ErrBiasType,
		fp8Trace(biasFields, "R_16BF", "R_32F"):  blas.ErrBiasType,
		fp8Trace("epilogue=EPILOGUE_GELU_AUX"):   blas.ErrEpilogue,
	} {
		expect(t, read(t, linearTrace+line), "2x6x4:bf16:nt ×1", "skipped 1 of its GEMMs, the first on line 2: "+string(reason))
	}
}

const (
	scaledGemm     = "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_"
	scaledGemmBF16 = scaledGemm + "BFloat16_TN,"
)

// scaledGemms maps rows of a TunableOp file to the shapes that they describe.
var scaledGemms = map[string]string{
	scaledGemmBF16 + "tn_6_2_4,Default,0.02":                "2x6x4:e4m3:nt",
	scaledGemmBF16 + "tn_6_2_4_ld_4_16_6":                   "2x6x4:e4m3:nt:lda=16",
	scaledGemmBF16 + "tn_6_2_4_ld_4_4_6_rw_0_bias_None":     "2x6x4:e4m3:nt",
	scaledGemmBF16 + "tn_6_1_4_ld_4_1_1_rw_0_bias_None":     "1x6x4:e4m3:nt",
	scaledGemmBF16 + "tn_6_2_4_ld_4_4_6_rw_1_bias_BFloat16": "2x6x4:e4m3:nt:scale_a=row:scale_b=row:epilogue=bias",

	scaledGemm + "Half_TN,tn_6_2_4_ld_4_4_6_rw_0_bias_Half":                                   "2x6x4:e4m3:nt:out=f16:epilogue=bias",
	"ScaledGemmTunableOp_Float8_e5m2_Float8_e4m3fn_float_TN,tn_6_2_4_ld_4_4_6_rw_0_bias_None": "2x6x4:e5m2:nt:type_b=e4m3:out=f32",
}

func TestAScaledGemmGivesItsRowMajorShape(t *testing.T) {
	for row, shape := range scaledGemms {
		expect(t, read(t, row), shape+" ×1")
	}
}

func TestAScaledGemmThatCannotRunIsSkippedWithItsReason(t *testing.T) {
	for row, reason := range map[string]skipReason{
		scaledGemm + "Float8_e4m3fn_TN,tn_6_2_4":                                 blas.ErrFP8Output,
		scaledGemm + "double_TN,tn_6_2_4":                                        blas.ErrOtherTypes,
		"GemmTunableOp_Float8_e4m3fn_TN,tn_6_2_4":                                blas.ErrOtherTypes,
		"ScaledGemmTunableOp_Float8_e5m2_Float8_e5m2fnuz_Half_TN,tn_6_2_4":       errFNUZ,
		"ScaledGemmTunableOp_Float4_e2m1fn_x2_Float4_e2m1fn_x2_Half_TN,tn_6_2_4": blas.ErrNarrow,

		scaledGemmBF16 + "tn_6_2_4_ld_4_4_6_rw_0_bias_Half":      blas.ErrBiasType,
		scaledGemmBF16 + "tn_6_2_4_ld_4_4_6_rw_0_bias_No":        errParameters,
		scaledGemmBF16 + "tn_6_2_4_ld_4_4_6_rw_2_bias_None":      errParameters,
		scaledGemmBF16 + "tn_6_2_4_ld_4_4_6_rw_0_bias_None_mx_1": errParameters,
		scaledGemmBF16 + "tn_6_2_4_ld_4_4_5_rw_0_bias_None":      errParameters,
		scaledGemmBF16 + "tn_6_*_4_ld_4_4_6_rw_0_bias_None":      errWildcard,
	} {
		expect(t, read(t, "GemmTunableOp_Half_TN,tn_6_2_4\n"+row), "2x6x4:f16:nt ×1",
			"skipped 1 of its GEMMs, the first on line 2: "+string(reason))
	}
}
