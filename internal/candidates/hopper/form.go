package hopper

import "github.com/gemmtune/gemmtune/gemm"

// form is the kind of GEMM that a kernel computes.
type form struct {
	// enumerator is its name in the enum Form of src/tiling.cuh, and prefix is its part of a kernel's name.
	enumerator, prefix string
	// A transposed operand is one whose rows in memory are numbered by K. So the layout nt has none.
	tokensTransposed, weightsTransposed bool
}

var (
	batch     = form{enumerator: "kBatch"}
	groupedNT = form{enumerator: "kGroupedNT", prefix: "grouped_nt_"}
	groupedNN = form{enumerator: "kGroupedNN", prefix: "grouped_nn_", weightsTransposed: true}
	groupedTN = form{enumerator: "kGroupedTN", prefix: "grouped_tn_", tokensTransposed: true, weightsTransposed: true}
)

// Every tile multiplies batches. Some also have a grouped GEMM's forward pass, its input gradient and its weight gradient.
var (
	batchOnly        = []form{batch}
	forward          = []form{batch, groupedNT}
	forwardAndInputs = []form{batch, groupedNT, groupedNN}
	everyForm        = []form{batch, groupedNT, groupedNN, groupedTN}
)

// formOf returns the form of a shape that is grouped or has the layout nt.
func formOf(s gemm.Shape) form {
	switch {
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

// takes reports whether a form can have inputs of a type. WGMMA transposes only 16-bit elements.
func (f form) takes(t gemm.Type) bool { return !f.weightsTransposed || t.Bits() == 16 }

// fatbin returns the file of the pack that has a form's kernels. Most programs never need the grouped ones.
func (f form) fatbin() string {
	if f == batch {
		return name
	}
	return groupedFatbin
}

func groupsDivideM(s gemm.Shape) bool { return s.Groups > 0 && !s.GroupsDivideK() }
