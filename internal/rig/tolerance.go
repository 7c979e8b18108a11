package rig

import (
	"math"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
)

// tolerance allows an element to be off by
//
//	absolute + relative·(|alpha·product| + |beta·C| + |bias|)
//
// It assumes the scratch's data, which is scaled so that each of those terms is about 1.
type tolerance struct{ relative, absolute float32 }

func toleranceFor(s gemm.Shape) tolerance {
	const roundoff32 = 0x1p-24
	k := float64(s.K)
	input, output := element.Of(s.Type).Tolerance, element.Of(s.C().Type).Tolerance

	// Rounding to nearest makes the error of an FP32 sum a random walk over K steps. The factor
	// covers the worst of billions of elements.
	relative, absolute := 8*roundoff32, 32*roundoff32*math.Sqrt(k+1)
	if input.TensorCores {
		// Tensor cores truncate as they accumulate, so their error grows in step with K.
		absolute += roundoff32 * k / 2
	}
	relative += input.InputRelative
	absolute += input.InputAbsolute
	if s.Epilogue.Activation() == gemm.GELU {
		// cuBLASLt takes tanh from the hardware, which is good to about 17 bits.
		relative += 0x1p-16
	}
	// A kernel may round to the output type twice: the product, and then the whole result.
	relative += 2 * output.Rounding
	return tolerance{float32(relative), float32(absolute)}
}
