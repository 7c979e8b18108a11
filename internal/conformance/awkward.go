package conformance

import "github.com/gemmtune/gemmtune/gemm"

// awkwardShapes returns the kinds of shape that have kernels of their own, and that the other cases do not reach.
func awkwardShapes() []gemm.Shape {
	var all []gemm.Shape
	for _, base := range everyTranspose(gemm.BF16, gemm.F32) {
		tinyMatrices := withSize(base, 9, 2, 5)
		tinyMatrices.Batch = 301
		all = append(all, tinyMatrices, withSize(base, 3, 5, 20011))
	}
	for _, input := range []gemm.Type{gemm.BF16, gemm.F16} {
		// An odd vocabulary leaves only C unaligned in the forward pass, and only A in the input's gradient.
		forward := withSize(gemm.Shape{Type: input, TransB: true, Epilogue: gemm.Bias}, 136, 203, 72)
		inputGradient := withSize(gemm.Shape{Type: input}, 136, 72, 203)
		all = append(all, forward, inputGradient)
	}
	return all
}
