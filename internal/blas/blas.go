// Package blas translates a GEMM from cuBLAS's terms into a shape. The readers of logs and the preload library both
// use it, so a program's calls get the same shapes from either.
package blas

import (
	"cmp"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
)

// Matmul is a call of cublasLtMatmul, which multiplies A by B and writes the result to D.
// A call of one of cuBLAS's GEMM functions is a Matmul with column-major matrices and no epilogue.
type Matmul struct {
	A, B, D        Matrix
	Batch          int
	TransA, TransB bool
	// AllowsTF32 says that FP32 inputs may be cut to TF32.
	AllowsTF32 bool

	// Epilogue, ScaleModeA and ScaleModeB are names as cuBLASLt logs them, or "" for the default.
	Epilogue               string
	ScaleModeA, ScaleModeB string
	// BiasType is a cudaDataType, or [DefaultBiasType].
	BiasType int
}

// DefaultBiasType is the [Matmul.BiasType] that leaves the choice to cuBLASLt.
const DefaultBiasType = -1

// Matrix is the layout of an operand.
type Matrix struct {
	Type       gemm.Type
	Rows, Cols int
	// LD is the leading dimension. Stride is the distance between the matrices of a batch, and may be zero.
	LD, Stride int
	RowMajor   bool
}

// sizes returns the matrix's rows and columns, swapped if it is transposed.
func (m Matrix) sizes(transposed bool) (rows, cols int) {
	if transposed {
		return m.Cols, m.Rows
	}
	return m.Rows, m.Cols
}

// SwapsOperands reports whether the call's A is its shape's B, and its B the shape's A.
func (call Matmul) SwapsOperands() bool { return !call.D.RowMajor }

// Shape returns the call's row-major shape, in canonical form. Its errors are all of type [Unsupported].
func (call Matmul) Shape() (gemm.Shape, error) {
	a, b, d := call.A, call.B, call.D
	m, k := a.sizes(call.TransA)
	kOfB, n := b.sizes(call.TransB)
	epilogue, epilogueErr := epilogues.parse(call.Epilogue, ErrEpilogue)

	isFP8 := a.Type.HasScales() && b.Type.HasScales()
	isDense := a.Type == b.Type && (d.Type == a.Type || d.Type == gemm.F32)
	switch {
	case m != d.Rows || n != d.Cols || k != kOfB:
		return gemm.Shape{}, ErrSizes
	case d.Type.HasScales():
		return gemm.Shape{}, ErrFP8Output
	case !isFP8 && !isDense:
		return gemm.Shape{}, ErrOtherTypes
	case epilogueErr != nil:
		return gemm.Shape{}, epilogueErr
	case epilogue.HasBias() && d.RowMajor:
		// cuBLASLt's bias has an element for each row of D, and a shape's has one for each column of C.
		// They are the same only if D is column-major.
		return gemm.Shape{}, ErrEpilogue
	case min(a.Stride, b.Stride, d.Stride) < 0, call.Batch > 1 && d.Stride == 0:
		return gemm.Shape{}, ErrLayout
	}

	s := gemm.Shape{
		M: m, N: n, K: k, Batch: call.Batch,
		Type: a.Type, TypeB: b.Type, Out: d.Type, Epilogue: epilogue,
		// A matrix that is stored in another order than D is its own transpose in D's order.
		TransA: call.TransA != (a.RowMajor != d.RowMajor),
		TransB: call.TransB != (b.RowMajor != d.RowMajor),
		LDA:    a.LD, LDB: b.LD, LDC: d.LD,
		StrideA: cmp.Or(a.Stride, gemm.Broadcast),
		StrideB: cmp.Or(b.Stride, gemm.Broadcast),
		StrideC: d.Stride,
	}
	if s.Type == gemm.F32 && call.AllowsTF32 {
		s.Type, s.TypeB = gemm.TF32, gemm.TF32
	}
	if call.SwapsOperands() {
		s = ToRowMajor(s)
	}
	if isFP8 {
		if err := call.addScalings(&s); err != nil {
			return gemm.Shape{}, err
		}
	}

	if s.Validate() != nil {
		return gemm.Shape{}, ErrLayout
	}
	return s.Canonical(), nil
}

// addScalings sets the scalings of an FP8 call's row-major shape. It returns an error if the call scales its operands,
// or adds its bias, in a way that no shape describes.
func (call Matmul) addScalings(s *gemm.Shape) error {
	scaleA, errA := parseScaleMode(call.ScaleModeA)
	scaleB, errB := parseScaleMode(call.ScaleModeB)
	if err := cmp.Or(errA, errB); err != nil {
		return err
	}
	if call.SwapsOperands() {
		scaleA, scaleB = scaleB, scaleA
	}

	scalingsOnly := gemm.Shape{Type: s.Type, ScaleA: scaleA, ScaleB: scaleB}
	switch {
	case scalingsOnly.Validate() != nil:
		return ErrScaling
	case scaleA == gemm.Block1x128 && s.TransA: // cuBLASLt's blocks lie along the stored rows, which is then not along K
		return ErrScaling
	case s.Epilogue.HasBias() && !call.BiasHasOutputType():
		return ErrBiasType
	}
	s.ScaleA, s.ScaleB = scaleA, scaleB
	return nil
}

// BiasHasOutputType reports whether the call's bias has the type of D, as a shape's bias does.
func (call Matmul) BiasHasOutputType() bool {
	if call.BiasType != DefaultBiasType {
		return call.BiasType == int(element.Of(call.D.Type).CUDAType)
	}
	defaultsToBF16 := call.A.Type.HasScales() && call.D.Type == gemm.F32
	return !defaultsToBF16
}

// ToRowMajor converts the arguments of a column-major BLAS call to a row-major shape. A column-major C has the same
// bytes as the row-major Cᵀ = op(B)ᵀ·op(A)ᵀ, so A and B change places.
func ToRowMajor(s gemm.Shape) gemm.Shape {
	s.M, s.N = s.N, s.M
	s.TransA, s.TransB = s.TransB, s.TransA
	s.LDA, s.LDB = s.LDB, s.LDA
	s.StrideA, s.StrideB = s.StrideB, s.StrideA
	s.ScaleA, s.ScaleB = s.ScaleB, s.ScaleA
	if s.TypeB != 0 {
		s.Type, s.TypeB = s.TypeB, s.Type
	}
	return s
}
