package hopper

import (
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
)

// TMA cannot load an A whose rows start unaligned. But every eighth row starts alike, so A is also a batch of eight
// interleaved matrices, whose own rows are an aligned distance apart. A tile of one such matrix is loaded from the
// aligned address before its rows, and so is shifted along K. In the layout nn, K numbers the rows of B, which TMA
// can shift by as much.

const (
	leastInterleaved = 8
	// With mostInterleaved matrices, each slice of a row is a whole cache line.
	mostInterleaved = 64
	// interleavedTokens is the height of the tiles that have this form. They do not split K, which the form cannot do.
	interleavedTokens = 128
)

// interleavedParam mirrors Params::interleaved in src/params.cuh.
type interleavedParam struct{ count, step, depth int32 }

// interleave returns the batch that runs in the place of a shape with an unaligned A. It returns any other shape as it is.
func interleave(s gemm.Shape) gemm.Shape {
	isPlainNN := s.Transposes() == "nn" && s.Batch == 1 && s.Groups == 0 && s.Type.Bits() == 16
	if !isPlainNN || fitsTMA(s.A()) || s.M%leastInterleaved != 0 {
		return s
	}
	// There are more matrices only if each still has whole tiles.
	count := max(largestPowerOfTwoIn(s.M, mostInterleaved*interleavedTokens)/interleavedTokens, leastInterleaved)

	s.M, s.Batch = s.M/count, count
	s.StrideA, s.StrideB, s.StrideC = s.LDA, gemm.Broadcast, s.LDC
	s.LDA, s.LDC = count*s.LDA, count*s.LDC
	return s
}

// isInterleaved reports whether a shape is one that [interleave] could have made, and that the kernel can take.
// A caller's own batch may be one too. The kernel needs two slices, and has 32-bit coordinates.
func isInterleaved(s gemm.Shape) bool {
	hasCount := s.Batch >= leastInterleaved && mostInterleaved%max(s.Batch, 1) == 0
	liesSideBySide := s.LDA == s.Batch*s.StrideA && s.StrideA >= s.K && s.StrideB == gemm.Broadcast
	return s.Transposes() == "nn" && hasCount && liesSideBySide && s.K > sliceRows && s.LDA <= maxSize && !s.Epilogue.Gated()
}

// interleavedTensor returns an interleaved A as one matrix, in whose rows the batch lies side by side.
func interleavedTensor(l gemm.Layout, boxRows int) cuda.Tensor {
	l.Cols += (l.Batch - 1) * l.Stride
	l.Batch, l.Stride = 1, 0
	return inputTensor(l, boxRows, false)
}
