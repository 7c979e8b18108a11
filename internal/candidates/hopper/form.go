package hopper

import (
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// form is the kind of GEMM that a kernel computes.
type form struct {
	// enumerator is its name in the enum Form of src/tiling.cuh, and prefix is its part of a kernel's name.
	enumerator, prefix string
	// A transposed operand is one whose rows in memory are numbered by K. So the layout nt has none.
	tokensTransposed, weightsTransposed bool
	// gated says that the kernel's epilogue is SwiGLU.
	gated bool
}

var (
	batch     = form{enumerator: "kBatch"}
	groupedNT = form{enumerator: "kGroupedNT", prefix: "grouped_nt_"}
	groupedNN = form{enumerator: "kGroupedNN", prefix: "grouped_nn_", weightsTransposed: true}
	groupedTN = form{enumerator: "kGroupedTN", prefix: "grouped_tn_", tokensTransposed: true, weightsTransposed: true}

	interleavedNN = form{enumerator: "kInterleavedNN", prefix: "interleaved_nn_", weightsTransposed: true}

	gatedBatch     = form{enumerator: "kBatch", prefix: "gated_", gated: true}
	gatedGroupedNT = form{enumerator: "kGroupedNT", prefix: "gated_grouped_nt_", gated: true}
)

// Every tile multiplies batches. Some also have SwiGLU, a grouped GEMM's forward pass, its input gradient and its weight
// gradient, and an interleaved A. Each list adds to the one before.
var (
	batchOnly        = []form{batch}
	dense            = []form{batch, gatedBatch}
	forward          = []form{batch, gatedBatch, groupedNT, gatedGroupedNT}
	forwardAndInputs = []form{batch, gatedBatch, groupedNT, gatedGroupedNT, groupedNN}
	everyForm        = []form{batch, gatedBatch, groupedNT, gatedGroupedNT, groupedNN, groupedTN, interleavedNN}
)

// formOf returns the form of a shape that the family supports, once [interleave] has been applied.
func formOf(s gemm.Shape) form {
	switch {
	case isInterleaved(s):
		return interleavedNN
	case s.Epilogue.Gated() && s.Groups == 0:
		return gatedBatch
	case s.Epilogue.Gated():
		return gatedGroupedNT
	case s.Groups == 0:
		return batch
	case s.TransB:
		return groupedNT
	case s.TransA:
		return groupedTN
	default:
		return groupedNN
	}
}

// takes reports whether a form can have inputs of some types. WGMMA transposes only 16-bit elements, and only gradients
// use E5M2.
func (f form) takes(types typePair) bool {
	if f.weightsTransposed {
		return slices.Contains(sixteenBit, types)
	}
	return !f.gated || slices.Contains(usualTypes, types)
}

// fatbin returns the file of the pack that has a form's kernels. Most programs never need any but the first.
func (f form) fatbin() string {
	switch {
	case f == batch || f == interleavedNN:
		return name
	case f.gated:
		return gatedFatbin
	default:
		return groupedFatbin
	}
}

func groupsDivideM(s gemm.Shape) bool { return s.Groups > 0 && !s.GroupsDivideK() }
