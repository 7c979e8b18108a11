package hopper

import (
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// typePair is the element types of A and of B.
type typePair struct{ a, b gemm.Type }

func typesOf(s gemm.Shape) typePair { return typePair{s.A().Type, s.B().Type} }

var (
	sixteenBit = []typePair{{gemm.BF16, gemm.BF16}, {gemm.F16, gemm.F16}}
	// e4m3 is what checkpoints use. Only the gradients of training use E5M2, so it gets few tiles.
	e4m3     = []typePair{{gemm.E4M3, gemm.E4M3}}
	withE5M2 = []typePair{{gemm.E4M3, gemm.E5M2}, {gemm.E5M2, gemm.E4M3}, {gemm.E5M2, gemm.E5M2}}

	usualTypes = slices.Concat(sixteenBit, e4m3)
	allTypes   = slices.Concat(usualTypes, withE5M2)
)

// tile is one row of the table of kernels: the part of C that a block computes, and how it does so.
type tile struct {
	tokens, weights int
	// blocksPerSM is the most blocks that an SM can hold. It bounds a block's registers.
	blocksPerSM int
	// doubleBuffered gives a warpgroup a second set of partial sums for FP8, so that it promotes one slice while the
	// next is multiplied.
	doubleBuffered bool
	types          []typePair
	forms          []form
}

// tiles is the table of kernels. A grouped GEMM has many more tiles of C than SMs, so it needs no odd widths to fill
// its last wave, and only the forward pass needs every height.
var tiles = []*tile{
	// Few tokens are bound by reading the weights, which several small blocks on each SM do best.
	{8, 64, 4, true, usualTypes, forward},
	{16, 64, 4, true, allTypes, forwardAndInputs},
	{32, 64, 3, true, usualTypes, forward},
	{48, 64, 2, true, usualTypes, forward},

	// Up to a few hundred tokens, the width decides how many SMs have work.
	{64, 32, 3, true, usualTypes, batchOnly},
	{64, 48, 2, true, usualTypes, batchOnly},
	{64, 64, 2, true, allTypes, forward},
	{64, 96, 1, true, usualTypes, dense},
	{64, 112, 1, true, usualTypes, batchOnly},
	{64, 128, 1, false, sixteenBit, forwardAndInputs},
	{128, 32, 2, true, usualTypes, batchOnly},
	{128, 48, 1, true, usualTypes, batchOnly},
	{128, 64, 1, true, usualTypes, forward},
	{128, 80, 1, true, usualTypes, batchOnly},
	{128, 96, 1, true, usualTypes, dense},

	// Many tokens are bound by the tensor cores. Larger tiles load less, and odd widths fill the last wave.
	{128, 112, 1, true, usualTypes, batchOnly},
	{128, 128, 1, true, allTypes, everyForm},
	{128, 160, 1, false, e4m3, dense},
	{128, 192, 1, false, usualTypes, forward},
	{128, 256, 1, false, sixteenBit, everyForm},
	// FP8 needs a second set of sums, and has no registers for 256 columns. So its largest tiles have more tokens.
	{256, 64, 1, false, e4m3, batchOnly},
	{256, 112, 1, false, e4m3, batchOnly},
	{256, 128, 1, false, e4m3, forward},
}

// These constants must agree with src/tiling.cuh.
const (
	warpThreads      = 32
	warpgroupThreads = 128
	wgmmaRows        = 64
	warpRows         = 16
	sliceRows        = 64
	sliceBytes       = 128
	maxSmallTileSums = 8192
	// maxClusterSize is the largest cluster that every Hopper GPU can schedule.
	maxClusterSize = 8
)

func (t *tile) String() string { return fmt.Sprintf("%dx%d", t.tokens, t.weights) }

// has reports whether the tile has a kernel for a form and types.
func (t *tile) has(f form, types typePair) bool {
	return slices.Contains(t.forms, f) && slices.Contains(t.types, types) && f.takes(types)
}

// symbol returns the name of one of the tile's kernels in its fatbin.
func (t *tile) symbol(f form, types typePair) string {
	return fmt.Sprintf("hopper_%s%v_%v_%v", f.prefix, types.a, types.b, t)
}

// swapped reports whether the weights are WGMMA's rows, and the tokens its columns.
func (t *tile) swapped() bool { return t.tokens < wgmmaRows }

// sides returns the tile's size in WGMMA's rows and columns.
func (t *tile) sides() (rows, cols int) {
	if t.swapped() {
		return t.weights, t.tokens
	}
	return t.tokens, t.weights
}

// outputs returns how many columns of C the tile has in a form.
func (t *tile) outputs(f form) int {
	if f.gated {
		return t.weights / 2
	}
	return t.weights
}

// runWeights returns how many neighbouring rows of B a gated tile loads at a time.
func (t *tile) runWeights() int {
	if t.swapped() {
		return warpRows / 2
	}
	return t.weights / 2
}

// isSmall reports whether shared memory has room for the tile's sums in FP32, as split-K needs.
func (t *tile) isSmall() bool { return t.tokens*t.weights <= maxSmallTileSums }

// maxSplits returns how many blocks can share the tile's K. Each needs a staging area in the others' shared memory.
func (t *tile) maxSplits() int {
	switch {
	case !t.isSmall():
		return 1
	case t.swapped():
		return maxClusterSize
	default:
		return t.tokens / warpRows // one for each consumer warp
	}
}

// threads returns the size of a block: one or two warpgroups of consumers, and two warps that load.
func (t *tile) threads() int {
	if rows, _ := t.sides(); rows == wgmmaRows {
		return warpgroupThreads + 2*warpThreads
	}
	if t.isSmall() {
		return 2*warpgroupThreads + 2*warpThreads
	}
	// The consumers of a large tile need the loading warps' registers, and only a whole warpgroup can give those up.
	return 3 * warpgroupThreads
}
