package catalog

import (
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/sm"
)

// preloadedSizes are M, N and K for each kind of shape to which cuBLASLt gives kernels of its own.
var preloadedSizes = [][3]int{
	{1, 4096, 4096}, {4096, 1, 4096}, {1, 1001, 50001}, // a matrix and a vector
	{8, 4096, 4096}, {8, 8, 4096}, {64, 64, 16}, {3, 3, 3}, {512, 512, 1}, {512, 4, 64}, // few rows, and tiny
	{4096, 4096, 4096}, {256, 256, 65536}, // large, and split along K
	{4100, 4100, 4100}, {4098, 4098, 4098}, {4097, 4097, 4097}, {130, 130, 16386}, {129, 129, 16385}, // unaligned
	{4096, 4098, 4096}, {4096, 4097, 4096}, {4096, 4096, 4098}, // unaligned in one size
}

// preloadedFP8Sizes are the same for FP8, whose fast kernels take only aligned rows.
var preloadedFP8Sizes = [][3]int{
	{1, 4096, 4096}, {4, 4096, 4096}, {16, 4096, 4096}, {32, 4096, 4096}, {64, 4096, 4096}, {128, 4096, 4096},
	{4096, 4096, 4096}, {256, 256, 65536}, {64, 64, 512},
}

// preloadedGroups is the number of groups in the grouped shapes, and preloadedGroupRows are the rows of an average
// group. A family may offer other tiles for each.
const preloadedGroups = 64

var preloadedGroupRows = []int{1, 16, 32, 64, 128, 1024}

// preloadedScalings are the pairs of scalings that checkpoints use.
var preloadedScalings = [][2]gemm.Scaling{
	{gemm.PerTensor, gemm.PerTensor}, {gemm.PerRow, gemm.PerRow}, {gemm.Block1x128, gemm.Block128x128},
}

// Preload makes the built-in families load their code, which the driver and cuBLASLt otherwise do on first use.
// Neither says what it has yet to load, so Preload asks for the candidates of many kinds of shape, and builds each
// candidate once. It launches nothing, and leaves any failure for a real use to report.
func (c *Catalog) Preload() {
	type kernelID struct {
		name string
		kind gemm.Shape
	}
	built := map[kernelID]bool{}
	for _, shape := range preloadedShapes(c.Families.Target.Capability) {
		for _, member := range c.Families.Members {
			if !registry.IsBuiltIn(member.Name()) {
				continue
			}
			for _, offer := range c.offersOf(member, shape) {
				id := kernelID{offer.FullName(), kindOf(shape)}
				if _, wraps := registry.Inner(offer.Entrant); wraps {
					id = kernelID{name: offer.Family} // the inner kernels are built by themselves
				}
				if offer.Outcome != "" || built[id] {
					continue
				}
				built[id] = true
				if kernel, err := c.Build(shape, offer.Entrant); err == nil {
					_ = kernel.Release()
				}
			}
		}
	}
}

// kindOf returns the fields of a shape that select a candidate's code.
func kindOf(s gemm.Shape) gemm.Shape {
	return gemm.Shape{
		Type: s.Type, TypeB: s.TypeB, ScaleA: s.ScaleA, ScaleB: s.ScaleB, TransA: s.TransA, TransB: s.TransB,
		Groups: min(s.Groups, 1), Epilogue: s.Epilogue & gemm.SwiGLU,
	}
}

func preloadedShapes(capability sm.Capability) []gemm.Shape {
	shapes := slices.Concat(denseShapes(), groupedShapes(), gatedShapes())
	if capability.HasTensorCores(gemm.E4M3) {
		return append(shapes, fp8Shapes()...)
	}
	return shapes
}

func denseShapes() (shapes []gemm.Shape) {
	for _, kind := range []gemm.Shape{{}, {Epilogue: gemm.BiasGELU}, {Epilogue: gemm.BiasReLU}, {Out: gemm.F32}, {Batch: 16}} {
		for _, elementType := range family.DenseTypes {
			for _, size := range preloadedSizes {
				kind.Type = elementType
				kind.M, kind.N, kind.K = size[0], size[1], size[2]
				shapes = append(shapes, inEachLayout(kind)...)
			}
		}
	}
	return shapes
}

// fp8Shapes returns shapes with each pair of FP8 types, and with each pair of scalings that checkpoints use.
func fp8Shapes() (shapes []gemm.Shape) {
	for _, kind := range []gemm.Shape{
		{Type: gemm.E4M3}, {Type: gemm.E4M3, Epilogue: gemm.Bias}, {Type: gemm.E4M3, Epilogue: gemm.BiasGELU},
		{Type: gemm.E4M3, Out: gemm.F16}, {Type: gemm.E4M3, Out: gemm.F32},
		{Type: gemm.E4M3, TypeB: gemm.E5M2}, {Type: gemm.E5M2, TypeB: gemm.E4M3}, {Type: gemm.E5M2},
	} {
		for _, scaling := range preloadedScalings {
			for _, size := range preloadedFP8Sizes {
				kind.ScaleA, kind.ScaleB = scaling[0], scaling[1]
				kind.M, kind.N, kind.K = size[0], size[1], size[2]
				shapes = append(shapes, inEachLayout(kind)...)
			}
		}
	}
	return shapes
}

// groupedShapes returns a layer of experts and its two gradients in each dense type, and the layer alone in E4M3.
// That needs no tensor cores for FP8, because the family mma widens it.
func groupedShapes() (shapes []gemm.Shape) {
	const width = 2048
	for _, groupRows := range preloadedGroupRows {
		rows := preloadedGroups * groupRows
		for _, elementType := range family.DenseTypes {
			shapes = append(shapes,
				gemm.Shape{M: rows, N: width, K: width, Type: elementType, TransB: true},
				gemm.Shape{M: rows, N: width, K: width, Type: elementType},
				gemm.Shape{M: width, N: width, K: rows, Type: elementType, TransA: true})
		}
		for _, scaling := range preloadedScalings {
			shapes = append(shapes,
				gemm.Shape{M: rows, N: width, K: width, Type: gemm.E4M3, TransB: true, ScaleA: scaling[0], ScaleB: scaling[1]})
		}
	}
	for i, shape := range shapes {
		shape.Groups = preloadedGroups
		shapes[i] = shape.Canonical()
	}
	return shapes
}

// gatedShapes returns linear layers with SwiGLU.
func gatedShapes() (shapes []gemm.Shape) {
	for _, elementType := range []gemm.Type{gemm.BF16, gemm.F16, gemm.E4M3} {
		for _, size := range preloadedFP8Sizes {
			shape := gemm.Shape{M: size[0], N: size[1], K: size[2], Type: elementType, TransB: true, Epilogue: gemm.SwiGLU}
			shapes = append(shapes, shape.Canonical())
		}
	}
	return shapes
}

func inEachLayout(shape gemm.Shape) (shapes []gemm.Shape) {
	for _, transA := range []bool{false, true} {
		for _, transB := range []bool{false, true} {
			shape.TransA, shape.TransB = transA, transB
			shapes = append(shapes, shape.Canonical())
		}
	}
	return shapes
}
