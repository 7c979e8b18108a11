package input

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/blas"
)

// loggedCall returns the log of a call in the form that cuBLAS 13 writes. The arguments are given as name=value, with
// commas between them.
func loggedCall(function, arguments, mathMode string) string {
	log := "I! cuBLAS (v13.3.0) function cublasStatus_t " + function + "(cublasHandle_t, cublasOperation_t, int) called:\n"
	const first = "handle=POINTER (IN HEX:0x0x10),transa=CUBLAS_OP_T(1),transb=CUBLAS_OP_N(0),m=40,n=3,k=72,A=POINTER (IN HEX:0x0x20),"
	for argument := range strings.SplitSeq(first+arguments, ",") {
		log += "i!  " + strings.Replace(argument, "=", ": type=SOME TYPE; val=", 1) + "\n"
	}
	return log + "i! Time: 2026-01-02T03:04:05 elapsed from start 0.000000 minutes or 0.000000 seconds\n" +
		"i!Process=1; Thread=2; GPU=0; Handle=POINTER (IN HEX:0x0x10); StreamId=POINTER (IN HEX:0x(nil)) (defaultStream); " +
		"MathMode=" + mathMode + "\ni! COMPILED WITH: GNU GCC/G++ / 8.5.0\n"
}

// typed returns the arguments of a call that takes the type of each matrix.
func typed(name string) string {
	return "Atype=" + name + ",lda=72,Btype=" + name + ",ldb=72,Ctype=" + name + ",ldc=40"
}

const (
	defaultMath = "CUBLAS_DEFAULT_MATH"
	tf32Math    = "CUBLAS_TF32_TENSOR_OP_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"
	packedLDs   = "lda=72,ldb=72,ldc=40"
	strides     = ",strideA=0,strideB=216,strideC=120,batchCount="
	computeF32  = ",computeType=CUBLAS_COMPUTE_32F(68)"
)

var (
	sgemmCall  = loggedCall("cublasSgemm_v2", "lda=72,ldb=80,ldc=400", defaultMath)
	gemmExCall = loggedCall("cublasGemmEx", typed("CUDA_R_32F(0)")+",computeType=CUBLAS_COMPUTE_32F_FAST_TF32(77)", defaultMath)
)

const sgemmItem = "3x40x72:f32:nt:lda=80:ldc=400 ×1"

var cublasCalls = map[string]string{
	sgemmCall:  sgemmItem,
	gemmExCall: "3x40x72:tf32:nt ×1",

	loggedCall("cublasSgemm_v2_64", packedLDs, tf32Math):                                                        "3x40x72:tf32:nt ×1",
	loggedCall("cublasHgemm", packedLDs, tf32Math):                                                              "3x40x72:f16:nt ×1",
	loggedCall("cublasSgemmEx", typed("CUDA_R_16F(2)"), defaultMath):                                            "3x40x72:f16:nt ×1",
	loggedCall("cublasGemmEx", typed("CUDA_R_32F(0)")+",computeType=CUBLAS_COMPUTE_32F_PEDANTIC(69)", tf32Math): "3x40x72:f32:nt ×1",
	loggedCall("cublasHgemmStridedBatched", packedLDs+strides+"5", defaultMath):                                 "3x40x72:f16:nt:batch=5:stride_b=broadcast ×1",

	loggedCall("cublasGemmStridedBatchedEx_64", typed("CUDA_R_16BF(14)")+strides+"5"+computeF32, defaultMath): "3x40x72:bf16:nt:batch=5:stride_b=broadcast ×1",
}

func TestCuBLASsOwnLogGivesRowMajorShapes(t *testing.T) {
	for log, want := range cublasCalls {
		expect(t, read(t, log), want)
	}
	gemv := loggedCall("cublasSgemv_v2", packedLDs, tf32Math)
	expect(t, read(t, gemmExCall+gemv+"the program's output\n"+gemmExCall), "3x40x72:tf32:nt ×2")
	expectErrors(t, map[string]string{gemv: "has no call of a GEMM function"})
}

func TestACuBLASCallThatCannotRunIsSkippedWithItsReason(t *testing.T) {
	const unnamedFP8 = "UNKNOWN cudaDataType_t TYPE(28)"
	for log, reason := range map[string]skipReason{
		loggedCall("cublasDgemm_v2", packedLDs, defaultMath):                        blas.ErrFP64,
		loggedCall("cublasSgemmBatched", packedLDs+",batchCount=5", defaultMath):    blas.ErrLayout,
		loggedCall("cublasSgemmStridedBatched", packedLDs+strides+"0", defaultMath): errUnrunnable,
		loggedCall("cublasSgemmEx", typed(unnamedFP8), defaultMath):                 blas.ErrOtherTypes,
		loggedCall("cublasGemmEx", typed(unnamedFP8)+computeF32, defaultMath):       blas.ErrOtherTypes,
		loggedCall("cublasSgemmEx", packedLDs, defaultMath):                         errDamaged,
		loggedCall("cublasSgemm_v2", "m=8,"+packedLDs, defaultMath):                 errDamaged,
	} {
		expect(t, read(t, log+sgemmCall), sgemmItem, "skipped 1 of its GEMMs, the first on line 1: "+string(reason))
	}
}

func TestACuBLASLogThatIsCutAnywhereGivesNoWrongShape(t *testing.T) {
	for log, want := range cublasCalls {
		for end := range len(log) {
			result := read(t, log+log[:end])
			if len(result.Items) != 1 {
				t.Fatalf("want only %s, and got %v from a log that ends in %q", want, result.Items, log[:end])
			}
		}
	}
}

func TestACallThatHasLostItsFirstLineLeavesTheOneBeforeAlone(t *testing.T) {
	_, headless, _ := strings.Cut(gemmExCall, "\n")
	expect(t, read(t, sgemmCall+headless), sgemmItem)
}

func FuzzCublasLog(f *testing.F) {
	fuzz(f, slices.Collect(maps.Keys(cublasCalls))...)
}
