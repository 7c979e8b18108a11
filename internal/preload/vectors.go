package preload

import (
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/blas"
)

// A matrix with one row or one column is the same memory whether it is called transposed or not, and frameworks choose
// by its strides. So a layer's call for one token may name another layout than its call for a hundred. The reference
// order of batch invariance depends on the layout, so every way of writing such a call must give one shape.
//
// One call cannot show which layout the program uses for larger batches. The functions here choose the usual one, in
// which each token's K elements are adjacent.

// withUsualVectors returns a translation of the same call that does not depend on how its vectors were described.
func (t translation) withUsualVectors() translation {
	if t.shape.Type.HasScales() {
		return t // cuBLASLt takes FP8 in one layout only
	}
	t.shape = withVectorsAlongK(t.shape)

	// A program that calls its one row of output a column has the weights as the shape's A. If they are not transposed,
	// the layout is nt either way, and the call may just as well be a layer with one output for each of many tokens.
	s := t.shape
	isContiguousColumn := s.N == 1 && (s.LDC == 1 || s.M == 1)
	if !isContiguousColumn || !s.TransA || s.Epilogue.HasBias() {
		return t
	}
	if row := columnAsRow(s); row.Validate() == nil {
		t.shape, t.swapsOperands = withVectorsAlongK(row.Canonical()), !t.swapsOperands
	}
	return t
}

// withVectorsAlongK describes each input of a canonical shape that is a contiguous vector as the layout nt does.
func withVectorsAlongK(s gemm.Shape) gemm.Shape {
	if s.TransA && isContiguousVector(s.A()) {
		s.TransA, s.LDA = false, 0
	}
	if !s.TransB && isContiguousVector(s.B()) {
		s.TransB, s.LDB = true, 0
	}
	return s.Canonical()
}

func isContiguousVector(l gemm.Layout) bool { return l.Rows == 1 || l.Cols == 1 && l.LD == 1 }

// columnAsRow returns the shape of Cᵀ = op(B)ᵀ·op(A)ᵀ, for a C that is one contiguous column.
func columnAsRow(s gemm.Shape) gemm.Shape {
	s = blas.ToRowMajor(s)
	s.TransA, s.TransB = !s.TransA, !s.TransB // the inputs stay row-major
	s.LDC = 0
	return s
}
