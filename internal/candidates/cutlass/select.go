package cutlass

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/waves"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/operand"
)

const (
	// maxDimension leaves room to round a dimension up to whole tiles in CUTLASS's 32-bit sizes.
	maxDimension = math.MaxInt32 - 1024
	// maxStrideBytes is what a TMA descriptor holds.
	maxStrideBytes = 1<<40 - 1

	// narrowTile is the most that the short side of a tile meant for decoding has.
	narrowTile = 48
	// maxNarrowTiles bounds the narrow or swapped tiles that cover M, because each reads all of B.
	maxNarrowTiles = 4

	// minSplitSteps keeps a split long enough to repay the filling of its pipeline.
	minSplitSteps = 8
	// maxWorkspace bounds the partial sums, which should stay in the L2 cache.
	maxWorkspace = 32 << 20
)

// offers returns the kernels of a shape's type and layout: the general one, the others that apply in
// the order of their modelled times, and then those that are left out, which say why.
func offers(catalog []kernels.Kernel, s gemm.Shape, gpu cuda.Properties) []candidates.Candidate {
	var choices []choice
	var declined []candidates.Candidate
	cycles := map[choice]float64{}
	for _, k := range catalog {
		if !matches(k, s) {
			continue
		}
		if reason := cmp.Or(whyUnsupported(k, s, gpu.SharedBytes), drawback(k, s)); reason != "" {
			declined = append(declined, candidates.Candidate{Name: k.Name(), Declined: reason})
			continue
		}
		c := plain(k)
		for _, c.splits = range append([]int{1}, splitCounts(k, s, gpu)...) {
			choices, cycles[c] = append(choices, c), tiling(k, c.splits).Cycles(s, gpu.Multiprocessors)
		}
	}
	slices.SortStableFunc(choices[min(1, len(choices)):], func(a, b choice) int { return cmp.Compare(cycles[a], cycles[b]) })
	return append(candidatesOf(choices...), declined...)
}

// matches reports whether a kernel is for a shape's type and layout. Full FP32 is also good for TF32.
func matches(k kernels.Kernel, s gemm.Shape) bool {
	return k.Type == s.Type.Stored() && k.TransA == s.TransA && k.TransB == s.TransB
}

// whyUnsupported says why a matching kernel cannot run a shape, or returns "".
func whyUnsupported(k kernels.Kernel, s gemm.Shape, maxSharedBytes int) string {
	switch {
	case !k.Resources.Fits(maxSharedBytes):
		return fmt.Sprintf("it needs %d bytes of shared memory, and a block may have %d", k.Resources.SmemBytes, maxSharedBytes)
	case s.Out != k.Type:
		return fmt.Sprintf("it has no %v output", s.Out)
	case s.K == 0 || max(s.M, s.N, s.K, s.Batch) > maxDimension:
		return fmt.Sprintf("its dimensions run from 1 to %d", maxDimension)
	}
	for _, o := range operand.Table {
		if !o.IsMatrix() {
			continue
		}
		l := o.Layout(s)
		if (l.LD|l.Stride)*l.Type.Size()%k.Template.Alignment != 0 {
			return fmt.Sprintf("the rows of %s do not start on multiples of %d bytes", o.Name, k.Template.Alignment)
		}
		// TMA clips a load at any element, but stores whole vectors.
		if clips := k.Template.TMA && !o.Written; !clips && l.Cols*l.Type.Size()%k.Template.Alignment != 0 {
			return fmt.Sprintf("the rows of %s do not end on multiples of %d bytes", o.Name, k.Template.Alignment)
		}
		if max(l.LD, l.Stride)*l.Type.Size() > maxStrideBytes {
			return fmt.Sprintf("a stride of %s is over 2^40 bytes", o.Name)
		}
	}
	return ""
}

// drawback says why a kernel that could run a shape is not worth racing, or returns "".
func drawback(k kernels.Kernel, s gemm.Shape) string {
	rows := k.Tile.M
	if k.Swapped {
		rows = k.Tile.N
	}
	if (k.Swapped || min(k.Tile.M, k.Tile.N) <= narrowTile) && s.M > maxNarrowTiles*rows {
		return fmt.Sprintf("it is for M up to %d", maxNarrowTiles*rows)
	}
	return ""
}

func tiling(k kernels.Kernel, splits int) waves.Tiling {
	if k.Swapped {
		return waves.Tiling{M: k.Tile.N, N: k.Tile.M, Splits: splits}
	}
	return waves.Tiling{M: k.Tile.M, N: k.Tile.N, Splits: splits}
}

// splitCounts returns the splits of K that would give each multiprocessor one block, or two.
func splitCounts(k kernels.Kernel, s gemm.Shape, gpu cuda.Properties) []int {
	var counts []int
	for _, blocks := range []int{gpu.Multiprocessors, 2 * gpu.Multiprocessors} {
		if n := min(blocks/tiling(k, 1).Blocks(s), maxSplits(k, s)); n > 1 {
			counts = append(counts, n)
		}
	}
	return slices.Compact(counts)
}

func maxSplits(k kernels.Kernel, s gemm.Shape) int {
	if !k.Template.SplitsK {
		return 1
	}
	return max(1, min(s.K/(minSplitSteps*k.Tile.K), maxWorkspace/(s.Batch*s.M*s.N*gemm.F32.Size())))
}
