package rig

import (
	"math"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
)

// tolerance allows an element of the output to differ from the reference by
//
//	absolute + relative·(|alpha·product| + |beta·C| + |bias|)
//
// For SwiGLU, that is the error of the gate and of the up projection, each before the two are combined.
//
// It holds only for a [Scratch]'s operands, which are scaled so that each of those three terms is about 1. The
// order of the fields is that of Compare in rig.cu.
type tolerance struct{ relative, absolute float32 }

// maxSiLUSlope bounds how much SiLU can enlarge an error. rig.cu has it too.
const maxSiLUSlope = 1.1

// toleranceFor returns the tolerance of a shape, which is the sum of the errors that a correct kernel may make.
func toleranceFor(s gemm.Shape) tolerance {
	const roundoff32 = 0x1p-24 // the unit roundoff of FP32
	k := float64(s.K)
	input := element.Of(s.Type).Tolerance
	output := element.Of(s.C().Type).Tolerance

	// Rounding to nearest makes the error of an FP32 sum a random walk over K steps. The factors are large
	// enough for the worst of billions of elements.
	relative := 8 * roundoff32
	absolute := 32 * roundoff32 * math.Sqrt(k+1)
	if input.TensorCores {
		// Tensor cores truncate as they accumulate, so their error grows in proportion to K.
		absolute += roundoff32 * k / 2
	}

	relative += input.InputRelative
	absolute += input.InputAbsolute
	if s.Epilogue.Activation() == gemm.GELU {
		// cuBLASLt takes tanh from the hardware, which is good to about 17 bits.
		relative += 0x1p-16
	}

	if a := s.Epilogue.Activation(); a == gemm.SiLU || a == gemm.SwiGLU {
		// The sigmoid comes from the hardware too, and an unfused kernel rounds once more.
		relative += 0x1p-20 + output.Rounding
	}

	// A kernel may round to the output type twice: the product, and then the whole result.
	relative += 2 * output.Rounding
	return tolerance{relative: float32(relative), absolute: float32(absolute)}
}
