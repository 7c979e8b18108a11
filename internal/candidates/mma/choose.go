package mma

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/waves"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// whyUnsupported returns the reason why no kernel can run a shape, or "" if the shape is supported.
func whyUnsupported(s gemm.Shape) string {
	switch {
	case s.Groups == 0:
		return "it is for grouped shapes"
	case s.Type.HasScales() && !s.TransB:
		return "it takes FP8 only in the layout nt"
	case !hasWholeVectors(s.A()) || !hasWholeVectors(s.B()):
		return fmt.Sprintf("the rows of A and B do not start and end on multiples of %d bytes", vectorBytes)
	case s.K == 0 || max(s.M, s.N, s.K) > math.MaxInt32 || tiles[0].blocks(s) > math.MaxInt32:
		return "its dimensions are out of range"
	}
	return ""
}

// hasWholeVectors reports whether cp.async can copy each stored row of an operand as aligned vectors.
func hasWholeVectors(l gemm.Layout) bool {
	// The bitwise OR of some numbers is a multiple of a power of two only if all of them are.
	return (l.Cols|l.LD|l.Stride)*l.Type.Size()%vectorBytes == 0
}

// blocks returns the size of a grid that is enough for any routing.
func (t tile) blocks(s gemm.Shape) int { return kernels.MostGroupedTiles(s, t.rows, t.cols) }

// instancesFor returns the kernels that can run a shape. An unsupported shape has none.
func instancesFor(s gemm.Shape) []instance {
	if whyUnsupported(s) != "" {
		return nil
	}
	return instances(s.Type, formOf(s))
}

// ranked returns a shape's kernels, the likeliest first.
func ranked(s gemm.Shape, multiprocessors int) []instance {
	all := instancesFor(s)
	slices.SortStableFunc(all, func(a, b instance) int {
		return cmp.Compare(a.cycles(s, multiprocessors), b.cycles(s, multiprocessors))
	})
	return all
}

// cycles returns the modelled time of a shape, as that of a dense batch which has as many tiles.
func (t tile) cycles(s gemm.Shape, multiprocessors int) float64 {
	batch := gemm.Shape{M: t.rows, N: s.N, K: s.K, Batch: t.likelyRowTiles(s)}
	if s.GroupsDivideK() {
		batch = gemm.Shape{M: s.M, N: s.N, K: max(s.K/s.Groups, 1), Batch: s.Groups}
	}
	return waves.Tiling{M: t.rows, N: t.cols, Splits: 1}.Cycles(batch, multiprocessors)
}

// likelyRowTiles estimates the tiles that cover M, if each row goes to a random group. Each group that is in use needs
// a tile. Groups that need more than one leave the last half empty, on average.
func (t tile) likelyRowTiles(s gemm.Shape) int {
	rows, groups := float64(s.M), float64(s.Groups)
	inUse := groups * (1 - math.Pow(1-1/groups, rows))
	likely := int(math.Round(max(inUse, rows/float64(t.rows)+inUse/2)))
	return min(likely, kernels.MostRowTiles(s, t.rows))
}
