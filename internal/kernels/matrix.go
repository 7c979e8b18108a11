package kernels

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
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
	Addend        uintptr
	Activation    int64
	Alpha, Beta   float32
}

// activationCodes are the values of the enum Activation in matrix.cuh.
var activationCodes = [...]int64{gemm.None: 0, gemm.ReLU: 1, gemm.GELU: 2, gemm.SiLU: 3, gemm.SwiGLU: 4}

// NewMatrix returns an operand as it is stored. A matrix with no elements has a null address.
func NewMatrix(b device.Buffer, l gemm.Layout) Matrix {
	m := Matrix{
		Element: element.Of(l.Type).KernelCode,
		Batch:   int64(l.Batch), Rows: int64(l.Rows), Cols: int64(l.Cols),
		BatchStep: int64(l.Stride), RowStep: int64(l.LD), ColStep: 1,
	}
	if l.Span() > 0 {
		m.Data = b.Addr()
	}
	return m
}

// AddrOrNull returns a buffer's address, or zero if the buffer is empty, as an operand that the shape lacks is.
func AddrOrNull(b device.Buffer) uintptr {
	if b.Len() == 0 {
		return 0
	}
	return b.Addr()
}

func (m *Matrix) transpose() {
	m.Rows, m.Cols = m.Cols, m.Rows
	m.RowStep, m.ColStep = m.ColStep, m.RowStep
}

// NewGemm returns a GEMM as our own kernels take it, with A as M×K and B as K×N.
func NewGemm(s gemm.Shape, o device.Operands) Gemm {
	g := Gemm{
		A:          NewMatrix(o.A, s.A()),
		B:          NewMatrix(o.B, s.B()),
		C:          NewMatrix(o.C, s.C()),
		Bias:       NewMatrix(o.Bias, s.Bias()),
		Addend:     o.Addend().Addr(),
		Activation: activationCodes[s.Epilogue.Activation()],
		Alpha:      o.Alpha(),
		Beta:       o.Beta(),
	}
	if s.TransA {
		g.A.transpose()
	}
	if s.TransB {
		g.B.transpose()
	}
	return g
}

// Tiles returns how many square tiles with that side it takes to cover every product of a batch.
func Tiles(s gemm.Shape, side int) int {
	return s.C().Batch * ((s.M + side - 1) / side) * ((s.N + side - 1) / side)
}
