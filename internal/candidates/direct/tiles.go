package direct

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
)

// tile is one row of the table of tiled kernels. It is compiled in each layout, for FP32 or for both 16-bit types.
type tile struct {
	// rows and cols are the part of C that a block computes, and depth is the elements of K in a slice.
	rows, cols, depth      int
	warpsDown, warpsAcross int
	stages                 int
	// blocksPerSM bounds a block's registers, so that an SM can hold that many.
	blocksPerSM int
	isFloat     bool
}

// tiles is the table of tiled kernels. Each is the fastest on some kind of shape.
// All but the largest fit in 99 KiB of shared memory, and a GPU is not offered a tile that it cannot hold.
var tiles = []*tile{
	{16, 16, 32, 1, 1, 4, 16, false},  // a warp for each of many tiny matrices
	{16, 128, 64, 1, 4, 4, 5, false},  // many matrices of few rows, with a short K
	{16, 128, 64, 1, 8, 3, 3, false},  // few rows, with a long K
	{32, 128, 64, 1, 8, 3, 3, false},  // the same for up to 32 rows
	{64, 16, 64, 4, 1, 4, 4, false},   // few columns
	{64, 64, 64, 2, 2, 3, 4, false},   // a small output, or the columns of one attention head
	{128, 128, 64, 2, 4, 3, 2, false}, // a large output

	{8, 128, 32, 1, 4, 3, 4, true},  // few rows
	{32, 128, 32, 1, 4, 2, 4, true}, // more rows
	{128, 8, 32, 4, 1, 3, 4, true},  // few columns
}

// These constants must agree with the files in src.
const (
	warpThreads = 32
	vectorBytes = 16
	dotThreads  = 256
	// stagedPadding is the elements after each row of a tile's staged sums.
	stagedPadding = 8
)

// layouts are named as by [gemm.Shape.Transposes].
var layouts = []string{"nn", "nt", "tn", "tt"}

func transposes(layout string) (a, b bool) { return layout[0] == 't', layout[1] == 't' }

func (t *tile) String() string { return fmt.Sprintf("%dx%dx%d_s%d", t.rows, t.cols, t.depth, t.stages) }

// types returns the input types for which the tile is compiled.
func (t *tile) types() []gemm.Type {
	if t.isFloat {
		return []gemm.Type{gemm.F32}
	}
	return []gemm.Type{gemm.BF16, gemm.F16}
}

func (t *tile) symbol(input gemm.Type, layout string) string {
	prefix := tensorPrefix
	if t.isFloat {
		prefix = floatPrefix
	}
	return fmt.Sprintf("%s%v_%s_%v", prefix, input, layout, t)
}

func (t *tile) threads() int { return t.warpsDown * t.warpsAcross * warpThreads }

// stageBytes returns the shared memory for one slice of A and one of B. Each of their lines has a vector to spare.
func (t *tile) stageBytes(layout string) int {
	size := t.types()[0].Size()
	sliceBytes := func(outer int, alongK bool) int {
		if alongK {
			return outer * (t.depth*size + vectorBytes)
		}
		return t.depth * (outer*size + vectorBytes)
	}
	transA, transB := transposes(layout)
	return sliceBytes(t.rows, !transA) + sliceBytes(t.cols, transB)
}

// stagedBytes returns the shared memory for the tile's sums, as elements of a type.
func (t *tile) stagedBytes(as gemm.Type) int { return t.rows * (t.cols + stagedPadding) * as.Size() }

// mostSharedBytes returns the shared memory of the tile's largest launch.
func (t *tile) mostSharedBytes(layout string) int {
	return max(t.stages*t.stageBytes(layout), t.stagedBytes(gemm.F32))
}
