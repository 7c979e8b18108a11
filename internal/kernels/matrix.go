package kernels

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Matrix mirrors the struct in matrix.cuh.
type Matrix struct {
	Data                        uintptr
	Element                     int64
	Batch, Rows, Cols           int64
	BatchStep, RowStep, ColStep int64
}

// Gemm mirrors the struct in matrix.cuh.
type Gemm struct {
	A, B, C, Bias Matrix
	Activation    int64
	Alpha, Beta   float32
}

var (
	elements    = [...]int64{gemm.BF16: 0, gemm.F16: 1, gemm.F32: 2}
	activations = [...]int64{gemm.None: 0, gemm.ReLU: 1, gemm.GELU: 2}
)

// NewMatrix returns an operand as stored, or transposed. One with no elements has no address.
func NewMatrix(b device.Buffer, l gemm.Layout, transposed bool) Matrix {
	m := Matrix{b.Addr(), elements[l.Type], int64(l.Batch), int64(l.Rows), int64(l.Cols), int64(l.Stride), int64(l.LD), 1}
	if l.Span() == 0 {
		m.Data = 0
	}
	if transposed {
		m.Rows, m.Cols, m.RowStep, m.ColStep = m.Cols, m.Rows, m.ColStep, m.RowStep
	}
	return m
}

// NewGemm returns a GEMM as the plain kernels take it.
func NewGemm(s gemm.Shape, o device.Operands) Gemm {
	return Gemm{
		A: NewMatrix(o.A, s.A(), s.TransA), B: NewMatrix(o.B, s.B(), s.TransB),
		C: NewMatrix(o.C, s.C(), false), Bias: NewMatrix(o.Bias, s.Bias(), false),
		Activation: activations[s.Epilogue.Activation()], Alpha: o.Alpha(), Beta: o.Beta(),
	}
}

// Tiles returns the square tiles of a side that cover every C of a batch.
func Tiles(s gemm.Shape, side int) int {
	return s.C().Batch * ((s.M + side - 1) / side) * ((s.N + side - 1) / side)
}
