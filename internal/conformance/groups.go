package conformance

import "github.com/gemmtune/gemmtune/gemm"

// groupedLayouts returns the forward pass, the gradient of its input and the gradient of its weights.
func groupedLayouts(t gemm.Type) []gemm.Shape {
	return []gemm.Shape{{Type: t, TransB: true}, {Type: t}, {Type: t, TransA: true}}
}

// withGroups returns a shape whose groups divide some rows. The other two sizes are n and k.
func withGroups(s gemm.Shape, groups, rows, n, k int) gemm.Shape {
	s.Groups = groups
	if s.GroupsDivideK() {
		return withSize(s, k, n, rows)
	}
	return withSize(s, rows, n, k)
}

// groupedShapes returns the small cases for grouped GEMMs.
func groupedShapes() []gemm.Shape {
	var all []gemm.Shape
	for _, t := range []gemm.Type{gemm.BF16, gemm.F16} {
		for _, base := range groupedLayouts(t) {
			all = append(all, groupedCases(base)...)
		}
	}
	for _, base := range groupedLayouts(gemm.F32) {
		all = append(all, withGroups(base, 3, 37, 21, 19))
	}
	for _, base := range usualScalings {
		all = append(all, groupedCases(base)...)
		mixed := withGroups(base, 3, 41, 144, 272)
		mixed.TypeB, mixed.Out = gemm.E5M2, gemm.F16
		untransposed := withGroups(base, 3, 21, 144, 144)
		untransposed.TransB = false
		all = append(all, mixed, untransposed)
	}
	return all
}

// groupedCases returns the cases that are checked for each layout and type.
func groupedCases(base gemm.Shape) []gemm.Shape {
	fewRows := withGroups(base, 12, 9, 144, 528)
	manyRows := withGroups(base, 3, 301, 80, 144)
	manyRows.Epilogue = gemm.Bias
	mostGroups := withGroups(base, gemm.MaxGroups, 70, 16, 16)
	odd := withGroups(base, 5, 37, 21, 19)
	odd.Epilogue = gemm.BiasReLU

	padded := withGroups(base, 4, 50, 48, 32)
	padded.LDA, padded.LDB, padded.LDC = 64, 80, 56
	padded.StrideB, padded.StrideC = 64*padded.LDB, 40*padded.LDC // only one of the two has several matrices
	padded.Out, padded.Epilogue = gemm.F32, gemm.BiasGELU

	noDepth := withSize(base, 8, 16, 0)
	noDepth.Groups, noDepth.Epilogue = 2, gemm.Bias
	return []gemm.Shape{fewRows, manyRows, mostGroups, odd, padded, noDepth, withGroups(base, 1, 20, 32, 48)}
}

// largeGroupedShapes returns the grouped cases that take a GPU several waves of tiles, or that make it use split-K.
func largeGroupedShapes() []gemm.Shape {
	var all []gemm.Shape
	for _, base := range append(groupedLayouts(gemm.BF16), usualScalings...) {
		manyWaves := withGroups(base, 37, 9001, 1040, 784)
		manyWaves.Epilogue = gemm.Bias
		all = append(all, manyWaves, withGroups(base, 128, 200, 1536, 528), withGroups(base, 8, 5, 528, 8208))
	}
	return all
}
