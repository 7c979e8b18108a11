package rig

import (
	"math"

	"github.com/gemmtune/gemmtune/gemm"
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

	// Rounding to nearest makes the error of an FP32 sum a random walk over K steps. The factor
	// covers the worst of billions of elements.
	relative, absolute := 8*roundoff32, 32*roundoff32*math.Sqrt(k+1)
	if s.Type != gemm.F32 {
		// Tensor cores truncate as they accumulate, so their error grows in step with K.
		absolute += roundoff32 * k / 2
	}
	if s.Type == gemm.TF32 {
		// Each input may lose all but 10 bits of its mantissa.
		relative, absolute = relative+0x1p-9, absolute+0x1p-6
	}
	if s.Epilogue.Activation() == gemm.GELU {
		// cuBLASLt takes tanh from the hardware, which is good to about 17 bits.
		relative += 0x1p-16
	}
	// Two roundings to the output type: of the product, and of the whole.
	switch s.C().Type {
	case gemm.BF16:
		relative += 2 * 0x1p-8
	case gemm.F16:
		relative += 2 * 0x1p-11
	default:
	}
	return tolerance{float32(relative), float32(absolute)}
}
