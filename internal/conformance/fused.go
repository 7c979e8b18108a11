package conformance

import "github.com/gemmtune/gemmtune/gemm"

// fusedShapes returns the small cases for SiLU and SwiGLU.
func fusedShapes() []gemm.Shape {
	bases := append(everyTranspose(gemm.BF16), gemm.Shape{Type: gemm.F16, TransB: true}, gemm.Shape{Type: gemm.F32, TransB: true})
	var all []gemm.Shape
	for _, base := range append(bases, usualScalings...) {
		all = append(all, fusedCases(base)...)
		if !base.TransA || !base.TransB {
			all = append(all, withEpilogue(withGroups(base, 4, 77, 192, 144), gemm.BiasSwiGLU))
			all = append(all, withEpilogue(withGroups(base, 5, 13, 48, 32), gemm.SiLU))
		}
	}
	return all
}

// fusedCases returns the dense cases that are checked for each layout and type.
func fusedCases(base gemm.Shape) []gemm.Shape {
	padded := withSize(base, 24, 80, 48)
	padded.LDC, padded.Batch, padded.Out = 48, 2, gemm.F32
	return []gemm.Shape{
		withEpilogue(withSize(base, 8, 320, 528), gemm.SwiGLU), // the up projection starts inside a block of scales
		withEpilogue(withSize(base, 136, 256, 144), gemm.BiasSwiGLU),
		withEpilogue(withSize(base, 19, 42, 23), gemm.BiasSwiGLU),
		withEpilogue(padded, gemm.SwiGLU),
		withEpilogue(withSize(base, 3, 10, 0), gemm.BiasSwiGLU),
		withEpilogue(withSize(base, 24, 80, 144), gemm.BiasSiLU),
		withEpilogue(withSize(base, 19, 21, 23), gemm.SiLU),
	}
}

// largeFusedShapes returns the cases that take a GPU several waves of tiles, or that make it use split-K.
func largeFusedShapes() []gemm.Shape {
	var all []gemm.Shape
	for _, base := range append([]gemm.Shape{{Type: gemm.BF16, TransB: true}}, usualScalings...) {
		all = append(all,
			withEpilogue(withSize(base, 2312, 2816, 1040), gemm.BiasSwiGLU),
			withEpilogue(withSize(base, 2312, 2576, 1040), gemm.BiasSiLU),
			withEpilogue(withSize(base, 12, 768, 8208), gemm.SwiGLU),
			withEpilogue(withGroups(base, 37, 9001, 1280, 784), gemm.SwiGLU))
	}
	return all
}

func withEpilogue(s gemm.Shape, e gemm.Epilogue) gemm.Shape {
	s.Epilogue = e
	return s
}
