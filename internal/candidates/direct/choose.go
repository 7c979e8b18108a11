package direct

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
)

const (
	// maxSize leaves the kernels room to step past the end of a dimension without overflowing 32 bits.
	maxSize = 1 << 29
	// maxPartialBytes bounds the workspace of split-K, so that the partial sums stay in the L2 cache.
	maxPartialBytes = 32 << 20
	// maxSplits is enough to fill any GPU several times with a single tile.
	maxSplits = 4096
	// dotLoads is how many elements of K a thread of the kernel dot loads at once.
	dotLoads = 8
)

// dotLog2Lanes says how many threads can share an element of C in the kernel dot: one, part of a warp, a warp or a block.
var dotLog2Lanes = []int{0, 3, 5, 8}

// choice is a candidate in decoded form.
type choice struct {
	// tile is nil for the kernel dot, which has log2Lanes instead.
	tile      *tile
	log2Lanes int
	// splits is the most splits of K. A shape gets fewer if that many would leave some empty.
	splits int
	pdl    bool
}

// String returns the candidate's name, such as "64x64x64_s3", "16x128x64_s3_split261_pdl" or "dot32".
func (c choice) String() string {
	name := fmt.Sprint("dot", 1<<c.log2Lanes)
	if c.tile != nil {
		name = c.tile.String()
	}
	if c.splits > 1 {
		name += fmt.Sprint("_split", c.splits)
	}
	if c.pdl {
		name += candidates.OverlapSuffix
	}
	return name
}

// sums returns the number of C's elements.
func sums(s gemm.Shape) int { return s.Batch * s.M * s.N }

func ceilDiv(x, y int) int { return (x + y - 1) / y }

// step returns the elements of K that a block takes at a time.
func (c choice) step() int {
	if c.tile == nil {
		return dotLoads << c.log2Lanes
	}
	return c.tile.depth
}

// split returns the elements of K in each split but the last, and how many splits there are.
func (c choice) split(s gemm.Shape) (depth, splits int) {
	depth = ceilDiv(ceilDiv(s.K, c.step()), c.splits) * c.step()
	return depth, ceilDiv(s.K, depth)
}

func (c choice) blocksPerSplit(s gemm.Shape) int {
	if c.tile == nil {
		return ceilDiv(sums(s), dotThreads>>c.log2Lanes)
	}
	return s.Batch * ceilDiv(s.M, c.tile.rows) * ceilDiv(s.N, c.tile.cols)
}

func (c choice) workspace(s gemm.Shape) int {
	if _, splits := c.split(s); splits > 1 {
		return splits * sums(s) * gemm.F32.Size()
	}
	return 0
}

// fits reports whether a choice is within the kernels' limits for a shape.
func (c choice) fits(s gemm.Shape) bool {
	if c.tile == nil && sums(s) > math.MaxInt32 {
		return false
	}
	return c.splits <= maxSplits && c.workspace(s) <= maxPartialBytes && c.blocksPerSplit(s) <= math.MaxInt32
}

// kernelsFor returns a choice for each kernel that can run a shape, with K unsplit.
func kernelsFor(s gemm.Shape) (all []choice) {
	for _, t := range tiles {
		if slices.Contains(t.types(), s.Type.Stored()) {
			all = append(all, choice{tile: t, splits: 1})
		}
	}
	for _, log2Lanes := range dotLog2Lanes {
		all = append(all, choice{log2Lanes: log2Lanes, splits: 1})
	}
	return all
}

// ranked returns the choices that are worth trying on a shape, with the fastest by the model first.
func ranked(s gemm.Shape, multiprocessors int) []choice {
	var all []choice
	for _, c := range kernelsFor(s) {
		// The splits give each SM up to that many blocks.
		for _, blocksPerSM := range []int{0, 1, 2, 3, 4, 8} {
			c.splits = max(blocksPerSM*multiprocessors/c.blocksPerSplit(s), 1)
			_, c.splits = c.split(s)
			if c.fits(s) && !slices.Contains(all, c) {
				all = append(all, c)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b choice) int {
		return cmp.Compare(a.micros(s, multiprocessors), b.micros(s, multiprocessors))
	})
	return all
}
