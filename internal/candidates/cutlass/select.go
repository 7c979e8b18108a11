package cutlass

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/waves"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const (
	// maxNarrowSide defines a narrow tile, which is meant for decoding: its shorter side is at most this long.
	maxNarrowSide = 48
	// maxNarrowTiles is the most narrow tiles that may cover M, because each row of tiles reads all of B.
	maxNarrowTiles = 4

	// minStepsPerSplit is the fewest main loop iterations in a split of K. A shorter split would not repay the
	// time that it takes to fill the pipeline.
	minStepsPerSplit = 8
	// maxPartialSumBytes bounds the workspace of split-K, so that the partial sums stay in the L2 cache.
	maxPartialSumBytes = 32 << 20
)

// offers returns the candidates for a shape, from the kernels that match its type and layout. They are in this
// order:
//
//  1. The first kernel in the catalog that suits the shape, without split-K. The catalog lists its general-purpose
//     kernel first.
//  2. The other kernels that suit the shape, and any splits of K, from the shortest modelled time to the longest.
//  3. The declined kernels, each with its reason.
func offers(catalog []kernels.Kernel, s gemm.Shape, gpu cuda.Properties) []candidates.Candidate {
	var choices []choice
	var declined []candidates.Candidate
	cycles := map[choice]float64{}
	atLeast := map[choice]time.Duration{}
	for _, k := range catalog {
		if !matches(k, s) {
			continue
		}
		reason := cmp.Or(whyUnsupported(k, s, gpu.SharedBytes), whyNotWorthRacing(k, s))
		if reason != "" {
			declined = append(declined, candidates.Candidate{Name: k.Name(), Declined: reason})
			continue
		}

		for _, splits := range splitCounts(k, s, gpu) {
			c := plainChoice(k)
			c.splits = splits
			choices = append(choices, c)
			cycles[c] = tiling(k, splits).Cycles(s, gpu.Multiprocessors)
			atLeast[c] = leastTime(k, s, gpu)
		}
	}

	if len(choices) > 0 {
		slices.SortStableFunc(choices[1:], func(a, b choice) int { return cmp.Compare(cycles[a], cycles[b]) })
	}
	offered := candidatesOf(choices...)
	for i, c := range choices {
		offered[i].AtLeast = atLeast[c]
	}
	return append(offered, declined...)
}

// leastTime returns a lower bound on the time of a kernel that has no tensor cores, and zero for any other. Such a
// kernel computes its whole tile, so it can take seconds for a large batch of tiny matrices.
func leastTime(k kernels.Kernel, s gemm.Shape, gpu cuda.Properties) time.Duration {
	if k.Template != kernels.FMA {
		return 0
	}
	depth := max(s.K, k.Tile.K)
	return waves.TimeAtPeakFP32(float64(tiling(k, 1).Blocks(s))*float64(k.Tile.M*k.Tile.N)*float64(depth), gpu)
}

// whyNotWorthRacing returns the reason to leave out a kernel that could run a shape, or "" if it should race.
func whyNotWorthRacing(k kernels.Kernel, s gemm.Shape) string {
	forSmallM := min(k.Tile.M, k.Tile.N) <= maxNarrowSide
	maxM := maxNarrowTiles * k.Tile.M
	if forSmallM && s.M > maxM {
		return fmt.Sprintf("it is for M up to %d", maxM)
	}
	return ""
}

func tiling(k kernels.Kernel, splits int) waves.Tiling {
	return waves.Tiling{M: k.Tile.M, N: k.Tile.N, Splits: splits}
}

// splitCounts returns the numbers of splits of K to offer for a kernel. The first is 1, which is no split-K.
// If the tiles are too few to fill the GPU, the others come as near as they can to one and two blocks for each
// SM.
func splitCounts(k kernels.Kernel, s gemm.Shape, gpu cuda.Properties) []int {
	tiles := tiling(k, 1).Blocks(s)
	counts := []int{1}
	for _, blocksPerSM := range []int{1, 2} {
		splits := min(blocksPerSM*gpu.Multiprocessors/tiles, maxSplits(k, s))
		if splits > 1 {
			counts = append(counts, splits)
		}
	}
	return slices.Compact(counts)
}

// maxSplits returns the most splits of K that a kernel may use for a shape, which is at least 1.
func maxSplits(k kernels.Kernel, s gemm.Shape) int {
	if !k.Template.SplitsK {
		return 1
	}
	minDepth := minStepsPerSplit * k.Tile.K
	bytesPerSplit := s.Batch * s.M * s.N * gemm.F32.Size()
	return max(1, min(s.K/minDepth, maxPartialSumBytes/bytesPerSplit))
}
