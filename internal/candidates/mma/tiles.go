package mma

import (
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// These constants must agree with src/tiling.cuh.
const (
	warpThreads = 32
	vectorBytes = 16
)

// form is a layout and a width of inputs. Each has kernels of its own.
type form uint8

const (
	nt form = 1 << iota
	nn
	tn
	ntFP8
)

// formOf returns the form of a supported shape.
func formOf(s gemm.Shape) form {
	switch {
	case s.Type.HasScales():
		return ntFP8
	case s.TransA:
		return tn
	case s.TransB:
		return nt
	}
	return nn
}

// tile is one block's share of C, and how the block computes it.
type tile struct {
	rows, cols int
	// depthBytes is the length of K in one stage. FP8 needs 128, which is one block of scales.
	depthBytes             int
	warpsDown, warpsAcross int
	stages                 int
	forms                  form
}

// tiles lists the kernels to compile. Each fits the 99 KiB of shared memory that compute capability 8.6 gives a block.
// The tile of a weight gradient does not shrink with a group's rows, so tn has no use for the shortest ones.
var tiles = []tile{
	{16, 64, 128, 1, 4, 4, nt | nn | ntFP8},       // decoding: narrow, so that a few experts still occupy every SM
	{32, 128, 128, 1, 4, 4, nt | nn | ntFP8},      // a batch of decoding: most experts' weights are still read only once
	{64, 128, 128, 2, 2, 3, nt | nn | tn | ntFP8}, // short prompts, where a taller tile would be half empty
	{128, 128, 64, 2, 2, 4, nt | nn | tn},         // many rows: two blocks share an A100's SM, and hide each other's stores
	{128, 256, 64, 2, 4, 4, nt | nn | tn},         // the most rows: the fewest loads for each product
	{128, 128, 128, 2, 4, 3, ntFP8},               // many rows of FP8, whose second set of sums needs twice the warps
}

// String returns the name of the tile's candidate, such as "16x64". The tiles of one form have different names.
func (t tile) String() string { return fmt.Sprintf("%dx%d", t.rows, t.cols) }

func (t tile) threads() int { return t.warpsDown * t.warpsAcross * warpThreads }

// instance is one compiled kernel.
type instance struct {
	tile
	input gemm.Type
	form  form
}

// instances returns the kernels for an input type in a form.
func instances(input gemm.Type, f form) (all []instance) {
	for _, t := range tiles {
		if t.forms&f != 0 {
			all = append(all, instance{t, input, f})
		}
	}
	return all
}

func allInstances() []instance {
	all := instances(gemm.E4M3, ntFP8)
	for _, f := range []form{nt, nn, tn} {
		all = slices.Concat(all, instances(gemm.BF16, f), instances(gemm.F16, f))
	}
	return all
}

var layoutNames = map[form]string{nt: "nt", nn: "nn", tn: "tn", ntFP8: "nt"}

// fullName returns a name that no other kernel has, such as "bf16_nt_16x64".
func (k instance) fullName() string {
	return fmt.Sprintf("%v_%s_%v", k.input, layoutNames[k.form], k.tile)
}

// symbol returns the kernel's name in the fatbin.
func (k instance) symbol() string { return symbolPrefix + k.fullName() }

// sharedBytes returns the size of the kernel's stages. For FP8, each also holds a scale for each row and column.
func (k instance) sharedBytes() int {
	perLine := k.depthBytes
	if k.input.HasScales() {
		perLine += gemm.F32.Size()
	}
	return k.stages * (k.rows + k.cols) * perLine
}
