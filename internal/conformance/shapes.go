// Package conformance lists the shapes on which every candidate is checked.
package conformance

import "github.com/gemmtune/gemmtune/gemm"

// Shapes covers every field of [gemm.Shape], at sizes that end inside a tile. They are small enough
// for the host.
func Shapes() []gemm.Shape {
	var all []gemm.Shape
	for _, s := range layouts(gemm.BF16, gemm.F16, gemm.F32, gemm.TF32) {
		odd, aligned := sized(s, 37, 53, 71), sized(s, 136, 72, 200)
		padded := sized(s, 24, 40, 56)
		padded.LDA, padded.LDB, padded.LDC = 64, 72, 48
		batched := padded
		batched.Batch, batched.StrideC = 3, 24*48+64
		deep := sized(s, 24, 40, 4104) // long enough to split
		deep.Batch, deep.LDC, deep.Epilogue = 2, 48, gemm.Bias
		all = append(append(all, odd, aligned, padded, batched, deep, sized(s, 8, 8, 8)), batches(s)...)
	}
	for _, s := range layouts(gemm.BF16, gemm.F16) {
		wide := sized(s, 40, 72, 88)
		wide.Out = gemm.F32
		// Only the contiguous side of each matrix need be aligned.
		ragged := sized(s, 37, 72, 200)
		if s.TransA {
			ragged.M = 40
		}
		if s.TransA && !s.TransB {
			ragged.K = 201
		}
		// Rows start aligned, but end within a vector.
		clipped := sized(s, 37, 53, 71)
		clipped.LDA, clipped.LDB, clipped.LDC = 80, 72, 56
		inputsClipped := clipped
		inputsClipped.N = 48
		all = append(all, wide, ragged, clipped, inputsClipped, batches(wide)[0])
	}
	for _, s := range layouts(gemm.BF16, gemm.F32) {
		odd := sized(s, 19, 21, 23)
		odd.Batch, odd.StrideB, odd.Epilogue = 3, gemm.Broadcast, gemm.Bias
		all = append(all, odd)
	}
	for _, types := range [][2]gemm.Type{{gemm.BF16}, {gemm.F16}, {gemm.F32}, {gemm.TF32}, {gemm.BF16, gemm.F32}} {
		all = append(all, linearLayers(gemm.Shape{Type: types[0], Out: types[1], TransB: true})...)
	}
	return all
}

// linearLayers returns the special cases that need not be crossed with the transposes.
func linearLayers(s gemm.Shape) []gemm.Shape {
	all := []gemm.Shape{sized(s, 1, 1, 1), sized(s, 1, 264, 520), sized(s, 5, 7, 0), sized(s, 3, 40, 14336), sized(s, 300, 10, 784)}
	for e := gemm.Bias; e <= gemm.BiasGELU; e++ {
		s.Epilogue = e
		all = append(all, sized(s, 19, 136, 72), sized(s, 33, 35, 9))
	}
	return all
}

// batches returns the ways of laying out a batch other than one matrix after another.
func batches(s gemm.Shape) []gemm.Shape {
	s = sized(s, 16, 24, 40)
	s.Batch, s.Epilogue = 5, gemm.Bias
	sharedA, sharedB, heads := s, s, s
	sharedA.StrideA, sharedB.StrideB = gemm.Broadcast, gemm.Broadcast
	heads.LDA, heads.StrideA, heads.LDC, heads.StrideC = s.Batch*s.A().Cols, s.A().Cols, s.Batch*s.N, s.N
	return []gemm.Shape{sharedA, sharedB, heads}
}

// LargeShapes take a GPU several waves of tiles, or make it split K.
func LargeShapes() []gemm.Shape {
	var all []gemm.Shape
	for _, s := range layouts(gemm.BF16, gemm.F16, gemm.F32, gemm.TF32) {
		waves := sized(s, 2312, 2568, 1032)
		waves.Epilogue = gemm.Bias
		all = append(all, waves, sized(s, 264, 136, 16392), sized(s, 1023, 1025, 1027), sized(s, 8, 20488, 4104))
	}
	return all
}

func layouts(types ...gemm.Type) []gemm.Shape {
	var all []gemm.Shape
	for _, t := range types {
		for i := range 4 {
			all = append(all, gemm.Shape{Type: t, TransA: i >= 2, TransB: i%2 == 1})
		}
	}
	return all
}

func sized(s gemm.Shape, m, n, k int) gemm.Shape {
	s.M, s.N, s.K = m, n, k
	return s
}
