package cublaslt

import (
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

// Bug is a known way in which cuBLASLt goes wrong, although it accepts the call.
type Bug struct {
	// Number is NVIDIA's number for the bug. It is empty if NVIDIA gives none, or if the rule is gemmtune's own.
	Number string
	// Description says in one line what goes wrong, and when.
	Description string

	versions []versionRange // nil means every version
	gpus     []string       // compute capabilities, such as "9.0" or "10.x"; nil means every GPU
	onlyMPS  bool           // whether only a client of the Multi-Process Service is affected
	// affects reports whether a GEMM can meet the bug. It is true whenever the answer depends on something that a
	// build cannot know, such as beta. It is nil for a bug that is not in a kernel.
	affects func(configuredGEMM) bool
}

// versionRange holds the versions of cuBLAS from first up to, but not including, fixed.
type versionRange struct{ first, fixed lt.Version }

// configuredGEMM is a shape with the configuration that would run it, which is all that a build knows.
type configuredGEMM struct {
	shape  gemm.Shape
	config lt.Config
	origin origin
}

// origin says who chose a configuration for a shape.
type origin int

const (
	ownMade       origin = iota // gemmtune: by a search, by a repair, or from a stored configuration
	fromHeuristic               // the loaded library's heuristic, for this very shape
)

// bugs is the table of known bugs. docs/cublaslt.md repeats it, and says where each row comes from.
//
// A version is an [lt.Version] with underscores between its parts, so 12_06_03 is cuBLAS 12.6.3.
var bugs = []*Bug{
	inexactSums,
	{
		Description: "a cluster of over two blocks that the heuristic did not choose can go wrong on a shared GPU",
		gpus:        []string{"9.0"},
		affects:     func(g configuredGEMM) bool { return g.origin == ownMade && mayHaveLargeCluster(g.config) },
	},
	{
		Description: "with block scales, a tile other than 128×128 is often wrong",
		gpus:        []string{"9.0"},
		affects: func(g configuredGEMM) bool {
			m, n := lt.TileSides(g.config.Tile)
			return g.shape.ScaleB == gemm.Block128x128 && (m != 128 || n != 128)
		},
	},
	{
		Number:      "6862950",
		Description: "under MPS, a cluster of over two blocks can leave part of the output unwritten",
		gpus:        []string{"9.0"},
		onlyMPS:     true,
		affects:     func(g configuredGEMM) bool { return mayHaveLargeCluster(g.config) },
	},
	{
		Number:      "6580689",
		Description: "algorithm 66 is wrong if each split of K is a whole number of stages and part of K is left over",
		versions:    []versionRange{{12_06_03, 13_08_00}},
		gpus:        []string{"9.0", "10.x", "11.x"},
		affects:     func(g configuredGEMM) bool { return g.config.ID == lt.Algo66 && leavesPartOfK(g) },
	},
	{
		Number:      "5807900",
		Description: "algorithm 66 can be wrong while another kernel uses tensor memory",
		versions:    []versionRange{{12_08_00, 12_08_05}, {12_09_00, 12_09_02}, {13_00_00, 13_01_01}, {13_02_00, 13_02_02}},
		gpus:        []string{"10.x", "11.x"},
		affects:     func(g configuredGEMM) bool { return g.config.ID == lt.Algo66 },
	},
	{
		Number:      "CUB-9572",
		Description: "algorithm 66 is wrong or faults if a leading dimension is 2 GiB or more",
		versions:    []versionRange{{12_06_03, 12_08_05}, {12_09_00, 12_09_02}, {13_00_00, 13_01_01}, {13_02_00, 13_02_02}},
		gpus:        []string{"9.0", "10.x", "11.0"},
		affects:     func(g configuredGEMM) bool { return g.config.ID == lt.Algo66 && anyOperand(g.shape, hasHugeRows) },
	},
	{
		Number:      "5104822",
		Description: "a GEMM with a bias can be wrong if M or N is 1",
		versions:    []versionRange{{12_00_00, 12_08_04}},
		affects:     func(g configuredGEMM) bool { return isGEMV(g.shape) && g.shape.Epilogue.HasBias() },
	},
	{
		Number:      "5113092",
		Description: "a GEMM can fault if M or N is 1 and an operand spans 2³¹ elements or more",
		versions:    []versionRange{{12_00_00, 12_08_04}},
		affects:     func(g configuredGEMM) bool { return isGEMV(g.shape) && anyOperand(g.shape, hasHugeSpan) },
	},
	{
		Number:      "6040940",
		Description: "a batch can read out of bounds if the matrices of an input are small, and are broadcast or overlap",
		versions:    []versionRange{{13_01_00, 13_06_01}},
		gpus:        []string{"12.0", "12.1"},
		affects:     func(g configuredGEMM) bool { return isSmallAndShared(g.shape.A()) || isSmallAndShared(g.shape.B()) },
	},
	{
		Number:      "CUB-10445",
		Description: "a GEMM can be wrong if M or N is 1, the other is over 3,145,680, and beta is not zero",
		versions:    []versionRange{{13_06_00, 13_06_01}},
		gpus:        []string{"12.0", "12.1"},
		affects:     func(g configuredGEMM) bool { return isGEMV(g.shape) && max(g.shape.M, g.shape.N) > 3_145_680 },
	},
	{
		Description: "an FP8 GEMM with GELU can be wrong if beta is 1",
		versions:    []versionRange{{12_00_00, 12_03_04}},
		gpus:        []string{"8.9", "9.0"},
		affects: func(g configuredGEMM) bool {
			return g.shape.Type.HasScales() && g.shape.Epilogue.Activation() == gemm.GELU
		},
	},
	tensorScalesNeedAlignment,
	heuristicBreaksCapture,
}

// These rows have names because other code asks about them.
var (
	inexactSums = &Bug{
		Description: "a split-K reduction in the output type adds partial sums in 16 bits",
		affects:     func(g configuredGEMM) bool { return g.config.Reduction&^safeReductions(g.shape) != 0 },
	}
	tensorScalesNeedAlignment = &Bug{
		Number:      "5728938",
		Description: "an FP8 GEMM is refused unless its tensor scales are aligned to 16 bytes",
		versions:    []versionRange{{12_09_00, 13_02_01}},
		gpus:        []string{"8.9", "9.0", "10.x", "11.x", "12.x"},
	}
	heuristicBreaksCapture = &Bug{
		Number:      "6288786",
		Description: "a call of the heuristic can invalidate a graph capture",
		versions:    []versionRange{{13_05_01, 13_06_01}},
	}
)

// safeReductions returns the set of split-K reduction schemes that keep a shape's partial sums in FP32.
func safeReductions(shape gemm.Shape) lt.Reduction {
	if shape.C().Type == gemm.F32 {
		return lt.AnyReduction
	}
	return lt.ReduceComputeType
}

// smallClusters are the clusters of one or two blocks, which are the only ones that a search tries.
var smallClusters = []uint16{lt.Cluster1x1, lt.Cluster2x1, lt.Cluster1x2}

// mayHaveLargeCluster reports whether a configuration has a cluster of over two blocks, or lets the library pick one.
func mayHaveLargeCluster(c lt.Config) bool {
	return c.UsesClusters() && !slices.Contains(smallClusters, c.Cluster)
}

// leavesPartOfK reports whether each split of K is a whole number of stages, with part of K left over.
func leavesPartOfK(g configuredGEMM) bool {
	const leastStageDepth = 8 // which divides every depth, and so stands in for an unknown one
	stageDepth := max(lt.AutoStageDepth(g.config.Stages), leastStageDepth)
	splits := splitsOf(g.config)
	return g.shape.K%splits != 0 && g.shape.K/splits%stageDepth == 0
}

// splitsOf returns the number of splits of K, which is 1 if K is not split.
func splitsOf(c lt.Config) int { return max(int(c.SplitK), 1) }

func isGEMV(s gemm.Shape) bool { return s.M == 1 || s.N == 1 }

func anyOperand(s gemm.Shape, test func(gemm.Layout) bool) bool {
	return test(s.A()) || test(s.B()) || test(s.C())
}

func hasHugeRows(l gemm.Layout) bool { return l.LD*l.Type.Bits()/8 > math.MaxInt32 }

// hasHugeSpan counts the padding of the last row too, because the library may multiply out the leading dimension.
func hasHugeSpan(l gemm.Layout) bool { return max(l.Span(), l.Rows*l.LD) > math.MaxInt32 }

// isSmallAndShared reports whether the matrices of a batch are small, and each starts before the previous one ends.
func isSmallAndShared(l gemm.Layout) bool {
	const smallBytes = 1 << 20 // NVIDIA gives the limit only as some hundreds of kilobytes
	matrix := l
	matrix.Batch = 1
	return l.Batch > 1 && l.Stride < matrix.Span() && l.Rows*l.Cols*l.Type.Bits()/8 < smallBytes
}
