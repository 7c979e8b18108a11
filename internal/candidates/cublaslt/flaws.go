package cublaslt

import (
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

const (
	// hopperMajor is the major number of Hopper's compute capability.
	hopperMajor = 9
	// minTileK is the least depth along K that a tile has.
	minTileK = 8
)

// smallClusters are the clusters of one or two blocks, which are the only ones that a search tries. Larger
// clusters seldom win, and have a flaw that a race's check cannot find: see [provider.clusterTooLarge].
var smallClusters = []uint16{lt.Cluster1x1, lt.Cluster2x1, lt.Cluster1x2}

// flaw returns the reason why a configuration must not run a shape, even though the library may accept it.
// It returns "" if the configuration is safe.
func (p provider) flaw(shape gemm.Shape, c lt.Config) string {
	splits := max(int(c.SplitK), 1)
	depthOfSplit := shape.K / splits
	leftOver := shape.K % splits

	switch {
	case c.Reduction&^safeReductions(shape) != 0:
		return fmt.Sprintf("it adds partial sums in %v", shape.C().Type)
	case leftOver != 0 && depthOfSplit%minTileK == 0:
		// Hopper's kernels in cuBLASLt 13.1 then give wrong results, as if the left-over part of K were dropped.
		return fmt.Sprintf("%d splits of K are whole tiles, with some left over", splits)
	case p.clusterTooLarge(c.Cluster):
		return "its clusters of over two blocks can go wrong on a shared GPU"
	}
	return ""
}

// safeReductions returns the set of split-K reduction schemes that keep a shape's partial sums in FP32.
func safeReductions(shape gemm.Shape) lt.Reduction {
	if shape.C().Type == gemm.F32 {
		return lt.ReduceComputeType | lt.ReduceOutputType | lt.ReduceInPlace
	}
	return lt.ReduceComputeType
}

// clusterTooLarge reports whether the GPU is a Hopper and the cluster has more than two blocks.
//
// In cuBLASLt 13.1, such a cluster can pass a race's check and still go wrong later, when beta is not zero and
// another process is time-slicing the GPU. One tile then gives wrong results in clusters of 2×2, 4×2 and 2×4, and
// another tile faults in a cluster of 1×4.
func (p provider) clusterTooLarge(cluster uint16) bool {
	return p.gpu.Capability.Major == hopperMajor && cluster != 0 && !slices.Contains(smallClusters, cluster)
}
