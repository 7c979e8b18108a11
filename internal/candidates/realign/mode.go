package realign

import (
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// vectorBytes is the size of a vector load or store, and so the alignment that fast kernels need.
const vectorBytes = 16

// mode says which operands are copied to scratch. Its value starts a candidate's name, so databases store it.
type mode string

// Each mode copies at least as much as the one before.
const (
	// alignRowStarts copies each matrix whose leading dimension or batch stride is not a whole number of vectors,
	// so that every row starts aligned. The GEMM keeps its M, N and K.
	alignRowStarts mode = "starts"
	// alignRowEnds also pads M, N and K with zeros until every row ends aligned, and copies each operand that
	// grows. It is for kernels that load only whole vectors.
	alignRowEnds mode = "ends"
	// copyEverything pads like alignRowEnds, and copies every operand, so the operands may be at any address.
	// It never races: a plan uses it for operands that are too misaligned for the winner.
	copyEverything mode = "every"
)

var (
	allModes = []mode{alignRowStarts, alignRowEnds, copyEverything}
	// racedModes are the modes whose candidates race. The one that copies less comes first.
	racedModes = []mode{alignRowStarts, alignRowEnds}
)

// pad returns a shape with the sizes that the mode computes. If the mode aligns the ends of rows, each of M, N
// and K along which some operand is contiguous is rounded up to whole vectors.
func (m mode) pad(s gemm.Shape) gemm.Shape {
	if m == alignRowStarts {
		return s
	}

	elementsPerVector := vectorBytes / s.Type.Size()
	if operand.Contiguous(s, operand.M) {
		s.M = roundUp(s.M, elementsPerVector)
	}
	if operand.Contiguous(s, operand.N) {
		s.N = roundUp(s.N, elementsPerVector)
	}
	if operand.Contiguous(s, operand.K) {
		s.K = roundUp(s.K, elementsPerVector)
	}
	return s
}

// copies reports, for each operand of a shape, whether the mode copies it to scratch.
func (m mode) copies(s gemm.Shape) (copied [operand.Count]bool) {
	padded := operand.Layouts(m.pad(s))
	for i, l := range operand.Layouts(s) {
		if l.Rows == 0 {
			continue // the shape does not use this operand
		}
		misaligned := operand.Table[i].IsMatrix() && !rowsStartAligned(l)
		grows := padded[i].Rows != l.Rows || padded[i].Cols != l.Cols
		copied[i] = m == copyEverything || misaligned || grows
	}
	return copied
}

// rowsStartAligned reports whether every row of a layout starts a whole number of vectors after the first.
func rowsStartAligned(l gemm.Layout) bool {
	size := l.Type.Size()
	return l.LD*size%vectorBytes == 0 && l.Stride*size%vectorBytes == 0
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }
func roundUp(x, y int) int { return ceilDiv(x, y) * y }
