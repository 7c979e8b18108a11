package preload

import (
	"cmp"
	"math"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/sm"
)

// Call is a GEMM as the shim intercepted it, without its pointers. Its enums are in NVIDIA's numbering.
type Call struct {
	// ImpliedCompute is set for cublasSgemm and cublasHgemm, which take no compute type and obey only the math mode.
	ImpliedCompute                   bool
	ComputeType, MathMode, Algorithm int

	TransA, TransB int
	Batch          int
	A, B, D        Matrix

	Epilogue, BiasType     int
	ScaleModeA, ScaleModeB int
	FastAccumulation       bool
}

// Matrix is the layout of one operand of a call.
type Matrix struct{ Type, Order, Rows, Cols, LD, Stride int }

// These values come from NVIDIA's headers, and the tests check them.
const (
	opNone, opConjugateTranspose = 0, 2
	orderColumn, orderRow        = 0, 1

	computeF16, computeF32, computeTF32 = 64, 68, 77

	mathDefault, mathTensorOp, mathTF32 = 0, 1, 3
	// mathExactReduction is a flag that forbids partial sums in 16 bits, which no candidate has.
	mathExactReduction = 16

	algorithmDefault, algorithmTensorOp = -1, 99
)

// These reasons add to those of package blas.
const (
	errArguments   blas.Unsupported = "the GEMM is empty, or its arguments are invalid"
	errAlgorithm   blas.Unsupported = "the call names one of cuBLAS's algorithms"
	errPrecision   blas.Unsupported = "the compute type or the math mode is not supported"
	errScaleLayout blas.Unsupported = "cuBLASLt does not run this FP8 GEMM, or lays out its scales in another way"
)

// translation is a call in gemmtune's terms.
type translation struct {
	shape gemm.Shape
	// swapsOperands says that the call's A is the shape's B.
	swapsOperands bool
	// halfScalars says that alpha and beta are FP16.
	halfScalars bool
}

// translate returns a shape that gives the call's result with at least the call's precision. The second argument is
// the value of NVIDIA_TF32_OVERRIDE. The errors are all of type [blas.Unsupported].
func (c Call) translate(tf32Override string) (translation, error) {
	matmul, err := c.matmul()
	if err != nil {
		return translation{}, err
	}
	matmul.AllowsTF32, err = c.allowsTF32(matmul, tf32Override)
	if err != nil {
		return translation{}, err
	}
	shape, err := matmul.Shape()
	switch {
	case err != nil:
		return translation{}, err
	case shape.Epilogue.HasBias() && !matmul.BiasHasOutputType():
		return translation{}, blas.ErrBiasType
	case shape.Type.HasScales() && !scaleLayoutsMatch(matmul, shape):
		return translation{}, errScaleLayout
	}
	return translation{shape: shape, swapsOperands: matmul.SwapsOperands(), halfScalars: c.ComputeType == computeF16}, nil
}

func (c Call) matmul() (blas.Matmul, error) {
	a, errA := c.A.parse()
	b, errB := c.B.parse()
	d, errD := c.D.parse()
	if err := cmp.Or(errA, errB, errD); err != nil {
		return blas.Matmul{}, err
	}
	if c.Batch < 1 || min(c.TransA, c.TransB) < opNone || max(c.TransA, c.TransB) > opConjugateTranspose {
		return blas.Matmul{}, errArguments
	}
	return blas.Matmul{
		A: a, B: b, D: d, Batch: c.Batch,
		TransA:     c.TransA != opNone,
		TransB:     c.TransB != opNone,
		Epilogue:   blas.EpilogueName(c.Epilogue),
		ScaleModeA: blas.ScaleModeName(c.ScaleModeA),
		ScaleModeB: blas.ScaleModeName(c.ScaleModeB),
		BiasType:   c.BiasType,
	}, nil
}

func (m Matrix) parse() (blas.Matrix, error) {
	t, err := blas.ParseType(blas.TypeName(m.Type))
	switch {
	case err != nil:
		return blas.Matrix{}, err
	case m.Order != orderColumn && m.Order != orderRow:
		return blas.Matrix{}, blas.ErrLayout
	case min(m.Rows, m.Cols, m.LD) < 1 || max(m.Rows, m.Cols) > math.MaxInt32:
		return blas.Matrix{}, errArguments
	}
	return blas.Matrix{Type: t, Rows: m.Rows, Cols: m.Cols, LD: m.LD, Stride: m.Stride, RowMajor: m.Order == orderRow}, nil
}

// allowsTF32 reports whether the call lets FP32 inputs be cut to TF32. It returns an error unless it is certain in
// what precision cuBLAS would work. To assume too little would lose accuracy, and too much would lose speed.
func (c Call) allowsTF32(matmul blas.Matmul, override string) (bool, error) {
	if c.Algorithm != algorithmDefault && c.Algorithm != algorithmTensorOp {
		return false, errAlgorithm
	}
	mode := c.MathMode &^ mathExactReduction
	if mode != mathDefault && mode != mathTensorOp && mode != mathTF32 {
		return false, errPrecision // the mode is pedantic, or emulates a type
	}

	if matmul.A.Type != gemm.F32 {
		isAllF16 := matmul.A.Type == gemm.F16 && matmul.D.Type == gemm.F16
		if c.ComputeType == computeF32 || c.ComputeType == computeF16 && isAllF16 {
			return false, nil
		}
		return false, errPrecision
	}

	mayUseF16 := mode == mathTensorOp // this deprecated mode lets cuBLAS convert FP32 inputs
	asksForTF32 := c.ComputeType == computeTF32 || c.ComputeType == computeF32 && mode == mathTF32 && c.ImpliedCompute
	asksForF32 := c.ComputeType == computeF32 && mode == mathDefault
	switch {
	case mayUseF16 || !asksForTF32 && !asksForF32:
		return false, errPrecision
	case override == "":
		return asksForTF32, nil
	case override == "0":
		return false, nil
	}
	return false, errPrecision // NVIDIA documents no other value of the variable
}

// scaleLayoutsMatch reports whether cuBLASLt would read an FP8 call's scales from where the shape has them.
func scaleLayoutsMatch(matmul blas.Matmul, shape gemm.Shape) bool {
	// The newest library on Hopper takes every scale mode that a shape has.
	if lt.FP8Refusal(math.MaxInt, sm.Capability{Major: 9}, shape) != "" {
		return false
	}
	anyRowMajor := matmul.A.RowMajor || matmul.B.RowMajor || matmul.D.RowMajor
	return shape.ScaleA == gemm.PerTensor || !anyRowMajor && lt.ScalesOfB(shape) == shape.ScalesOfB()
}
