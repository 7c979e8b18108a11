package preload

import (
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestConstantsMatchNVIDIAsHeaders(t *testing.T) {
	testkit.ABI{Header: "cublasLt.h", Library: "libcublasLt.so", Values: map[string]uintptr{
		"CUBLAS_OP_N": opNone, "CUBLAS_OP_C": opConjugateTranspose,
		"CUBLASLT_ORDER_COL": orderColumn, "CUBLASLT_ORDER_ROW": orderRow,
		"CUBLAS_COMPUTE_16F": computeF16, "CUBLAS_COMPUTE_32F": computeF32, "CUBLAS_COMPUTE_32F_FAST_TF32": computeTF32,
		"CUBLAS_DEFAULT_MATH": mathDefault, "CUBLAS_TENSOR_OP_MATH": mathTensorOp, "CUBLAS_TF32_TENSOR_OP_MATH": mathTF32,
		"CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": mathExactReduction,
		"-CUBLAS_GEMM_DEFAULT":                             -algorithmDefault, "CUBLAS_GEMM_DEFAULT_TENSOR_OP": algorithmTensorOp,
	}}.Check(t)
}

// linear returns the call that PyTorch makes for a linear layer.
func linear(t gemm.Type, tokens, out, in int) Call {
	input, output := int(element.Of(t).CUDAType), int(element.Of(gemm.Shape{Type: t}.C().Type).CUDAType)
	return Call{
		ComputeType: computeF32, Algorithm: algorithmDefault, TransA: 1, Batch: 1, Epilogue: 1, BiasType: blas.DefaultBiasType,
		A: Matrix{Type: input, Rows: in, Cols: out, LD: in},
		B: Matrix{Type: input, Rows: in, Cols: tokens, LD: in},
		D: Matrix{Type: output, Rows: out, Cols: tokens, LD: out},
	}
}

// wantTranslation checks a call against a shape's key, or against an error.
func wantTranslation(t *testing.T, call Call, tf32Override string, want any) {
	t.Helper()
	got, err := call.translate(tf32Override)
	if wantErr, isError := want.(error); isError {
		testkit.Is(t, err, wantErr)
		return
	}
	shape, parseErr := gemm.Parse(want.(string))
	testkit.OK(t, parseErr)
	if err != nil || got.shape != shape.Canonical() {
		t.Errorf("got %v, %v; want %s", got.shape, err, want)
	}
}

func TestPrecisionIsNeverLoweredOrGuessed(t *testing.T) {
	const (
		computePedantic, computeFastF16, computeEmulated = 69, 74, 78
		mathPedantic, mathEmulated                       = 2, 4
		f32, tf32, bf16                                  = "16x64x32:f32:nt", "16x64x32:tf32:nt", "16x64x32:bf16:nt"
	)
	for name, c := range map[string]struct {
		t                        gemm.Type
		compute, mode, algorithm int
		implied                  bool
		override                 string
		want                     any
	}{
		"plain FP32":               {gemm.F32, computeF32, mathDefault, -1, true, "", f32},
		"TF32 by the math mode":    {gemm.F32, computeF32, mathTF32 | mathExactReduction, -1, true, "", tf32},
		"TF32 by the compute type": {gemm.F32, computeTF32, mathDefault, algorithmTensorOp, false, "", tf32},
		"the two disagree":         {gemm.F32, computeF32, mathTF32, -1, false, "", errPrecision},
		"TF32 is turned off":       {gemm.F32, computeTF32, mathDefault, -1, false, "0", f32},
		"TF32 may be forced":       {gemm.F32, computeF32, mathDefault, -1, true, "1", errPrecision},
		"FP16 by the compute type": {gemm.F32, computeFastF16, mathDefault, -1, false, "", errPrecision},
		"FP16 by the math mode":    {gemm.F32, computeF32, mathTensorOp, -1, true, "", errPrecision},
		"CuPy's FP32":              {gemm.F32, computeF32, mathDefault, algorithmTensorOp, false, "", f32},
		"emulated compute":         {gemm.F32, computeEmulated, mathDefault, -1, false, "", errPrecision},
		"emulated mode":            {gemm.F32, computeF32, mathEmulated, -1, true, "", errPrecision},
		"PyTorch's BF16":           {gemm.BF16, computeF32, mathTF32, algorithmTensorOp, false, "1", bf16},
		"pedantic compute":         {gemm.BF16, computePedantic, mathDefault, -1, false, "", errPrecision},
		"pedantic mode":            {gemm.BF16, computeF32, mathPedantic, -1, false, "", errPrecision},
		"FP16 sums":                {gemm.F16, computeF16, mathDefault, -1, true, "", "16x64x32:f16:nt"},
		"FP16 sums of BF16":        {gemm.BF16, computeF16, mathDefault, -1, false, "", errPrecision},
		"a chosen algorithm":       {gemm.BF16, computeF32, mathDefault, 3, false, "", errAlgorithm},
	} {
		t.Run(name, func(t *testing.T) {
			call := linear(c.t, 16, 64, 32)
			call.ComputeType, call.MathMode, call.Algorithm, call.ImpliedCompute = c.compute, c.mode, c.algorithm, c.implied
			wantTranslation(t, call, c.override, c.want)
		})
	}
}

func TestACallThatAShapeWouldMisreadIsRefused(t *testing.T) {
	const rowScales, tokenBlocks, weightBlocks = 3, 4, 5
	blockScaled := func(c *Call) { c.ScaleModeA, c.ScaleModeB = weightBlocks, tokenBlocks }
	for name, c := range map[string]struct {
		call   Call
		change func(*Call)
		want   any
	}{
		// In a shape, a leading dimension of 0 means packed, a batch of 0 means 1, and a stride of -1 means broadcast.
		"no leading dimension":   {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.A.LD = 0 }, errArguments},
		"no batch":               {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.Batch = 0 }, errArguments},
		"a negative stride":      {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.Batch, c.A.Stride, c.D.Stride = 2, -1, 1024 }, blas.ErrLayout},
		"one output for a batch": {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.Batch = 2 }, blas.ErrLayout},
		"a short row":            {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.B.LD = 31 }, blas.ErrLayout},
		"a tiled order":          {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.B.Order = 2 }, blas.ErrLayout},
		"an unknown operation":   {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.TransA = 3 }, errArguments},
		"sizes that disagree":    {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.B.Rows = 16 }, blas.ErrSizes},
		"an FP32 bias":           {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.Epilogue, c.BiasType = 4, 0 }, blas.ErrBiasType},
		"an auxiliary output":    {linear(gemm.BF16, 16, 64, 32), func(c *Call) { c.Epilogue = 164 }, blas.ErrEpilogue},
		"block scales":           {linear(gemm.E4M3, 16, 256, 512), blockScaled, "16x256x512:e4m3:nt:scale_a=1x128:scale_b=128x128"},
		"padded scales of B":     {linear(gemm.E4M3, 16, 256, 256), blockScaled, errScaleLayout},
		"padded scales of A":     {linear(gemm.E4M3, 15, 256, 512), blockScaled, errScaleLayout},
		"row and tensor scales":  {linear(gemm.E4M3, 16, 256, 512), func(c *Call) { c.ScaleModeA = rowScales }, errScaleLayout},
		"row scales of a batch": {linear(gemm.E4M3, 16, 256, 512), func(c *Call) {
			c.ScaleModeA, c.ScaleModeB, c.Batch, c.D.Stride = rowScales, rowScales, 2, 4096
		}, errScaleLayout},
	} {
		t.Run(name, func(t *testing.T) {
			c.change(&c.call)
			wantTranslation(t, c.call, "", c.want)
		})
	}
}
