// Package conformance lists the shapes on which every candidate is checked.
package conformance

import (
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// Shapes returns shapes that exercise every field of [gemm.Shape], at sizes that end inside a tile. They are small
// enough to run on the host device.
func Shapes() []gemm.Shape {
	var all []gemm.Shape
	for _, base := range everyTranspose(gemm.BF16, gemm.F16, gemm.F32, gemm.TF32) {
		all = append(all, basicCases(base)...)
		all = append(all, sharedOperandBatches(base)...)
		all = append(all, interleavedBatch(base))
	}
	for _, base := range everyTranspose(gemm.BF16, gemm.F16) {
		all = append(all, halfPrecisionCases(base)...)
	}
	for _, base := range everyTranspose(gemm.BF16, gemm.F32) {
		oddBatch := withSize(base, 19, 21, 23)
		oddBatch.Batch = 3
		oddBatch.StrideB = gemm.Broadcast
		oddBatch.Epilogue = gemm.Bias
		all = append(all, oddBatch)
	}
	for _, base := range []gemm.Shape{
		{Type: gemm.BF16}, {Type: gemm.F16}, {Type: gemm.F32}, {Type: gemm.TF32}, {Type: gemm.BF16, Out: gemm.F32},
	} {
		all = append(all, linearLayers(base)...)
	}
	return slices.Concat(all, awkwardShapes(), fp8Shapes(), groupedShapes(), fusedShapes())
}

// basicCases returns the cases that are checked for every type and every pair of transposes.
func basicCases(base gemm.Shape) []gemm.Shape {
	odd := withSize(base, 37, 53, 71)
	aligned := withSize(base, 136, 72, 200)
	tiny := withSize(base, 8, 8, 8)

	padded := withSize(base, 24, 40, 56)
	padded.LDA, padded.LDB, padded.LDC = 64, 72, 48

	batched := padded
	batched.Batch = 3
	batched.StrideC = padded.M*padded.LDC + 64 // with a gap between the matrices

	splitK := withSize(base, 24, 40, 4104) // K is long enough to split
	splitK.Batch = 2
	splitK.LDC = 48
	splitK.Epilogue = gemm.Bias

	return []gemm.Shape{odd, aligned, padded, batched, splitK, tiny}
}

// halfPrecisionCases returns the further cases for 16-bit inputs: an FP32 output, and shapes that are only partly
// aligned.
func halfPrecisionCases(base gemm.Shape) []gemm.Shape {
	outputF32 := withSize(base, 40, 72, 88)
	outputF32.Out = gemm.F32
	outputF32SharedA := sharedOperandBatches(outputF32)[0]

	// Only the contiguous dimension of each matrix needs to be aligned, so another dimension may be odd.
	oddRowCount := withSize(base, 37, 72, 200)
	if base.TransA {
		oddRowCount.M = 40
	}
	if base.TransA && !base.TransB {
		oddRowCount.K = 201
	}

	// The leading dimensions are aligned, so each row starts aligned, but it ends inside a vector load or store.
	oddRowLength := withSize(base, 37, 53, 71)
	oddRowLength.LDA, oddRowLength.LDB, oddRowLength.LDC = 80, 72, 56

	// With an aligned N, only the inputs can have such rows.
	oddInputRowLength := oddRowLength
	oddInputRowLength.N = 48

	return []gemm.Shape{outputF32, oddRowCount, oddRowLength, oddInputRowLength, outputF32SharedA}
}

// linearLayers returns extreme sizes, and the epilogues with ReLU and GELU. These cases need not be repeated for each pair of
// transposes, so they have only the layout of a linear layer, in which B is transposed.
func linearLayers(base gemm.Shape) []gemm.Shape {
	base.TransB = true
	all := []gemm.Shape{
		withSize(base, 1, 1, 1),
		withSize(base, 1, 264, 520),
		withSize(base, 5, 7, 0),
		withSize(base, 3, 40, 14336),
		withSize(base, 300, 10, 784),
	}
	for epilogue := gemm.Bias; epilogue <= gemm.BiasGELU; epilogue++ {
		base.Epilogue = epilogue
		all = append(all, withSize(base, 19, 136, 72), withSize(base, 33, 35, 9))
	}
	return all
}

// smallBatch returns a batch whose matrices lie one after another. The other batches are variations of it.
func smallBatch(base gemm.Shape) gemm.Shape {
	s := withSize(base, 16, 24, 40)
	s.Batch = 5
	s.Epilogue = gemm.Bias
	return s
}

// sharedOperandBatches returns a batch that has a single A, and a batch that has a single B.
func sharedOperandBatches(base gemm.Shape) []gemm.Shape {
	sharedA := smallBatch(base)
	sharedA.StrideA = gemm.Broadcast
	sharedB := smallBatch(base)
	sharedB.StrideB = gemm.Broadcast
	return []gemm.Shape{sharedA, sharedB}
}

// interleavedBatch returns a batch in which the matrices of A, and of C, lie side by side as attention heads do.
func interleavedBatch(base gemm.Shape) gemm.Shape {
	s := smallBatch(base)
	columnsOfA := s.A().Cols
	s.LDA, s.StrideA = s.Batch*columnsOfA, columnsOfA
	s.LDC, s.StrideC = s.Batch*s.N, s.N
	return s
}

// LargeShapes returns shapes that take a GPU several waves of tiles, or that make it use split-K.
func LargeShapes() []gemm.Shape {
	var all []gemm.Shape
	for _, base := range everyTranspose(gemm.BF16, gemm.F16, gemm.F32, gemm.TF32) {
		manyWaves := withSize(base, 2312, 2568, 1032)
		manyWaves.Epilogue = gemm.Bias
		splitK := withSize(base, 264, 136, 16392)
		odd := withSize(base, 1023, 1025, 1027)
		skinny := withSize(base, 8, 20488, 4104)
		all = append(all, manyWaves, splitK, odd, skinny)
	}
	return slices.Concat(all, largeFP8Shapes(), largeGroupedShapes(), largeFusedShapes())
}

// everyTranspose returns a shape with no size for each type and each of the four pairs of transposes.
func everyTranspose(types ...gemm.Type) []gemm.Shape {
	var all []gemm.Shape
	for _, t := range types {
		for _, transA := range []bool{false, true} {
			for _, transB := range []bool{false, true} {
				all = append(all, gemm.Shape{Type: t, TransA: transA, TransB: transB})
			}
		}
	}
	return all
}

func withSize(s gemm.Shape, m, n, k int) gemm.Shape {
	s.M, s.N, s.K = m, n, k
	return s
}
