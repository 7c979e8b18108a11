package workload

import "github.com/gemmtune/gemmtune/gemm"

// These are the rough costs, in FLOPs on a recent GPU, of moving one byte and of launching one kernel. They
// only decide the order of shapes, so they need not be exact.
const (
	byteCost   = 250
	launchCost = 2e9
)

// EstimatedCost returns a rough time for one GEMM, in the same unit.
func EstimatedCost(s gemm.Shape) float64 {
	return launchCost + max(s.FLOPs(), byteCost*trafficBytes(s, mostGroupsInUse))
}

// mostGroupsInUse returns the largest share of a shape's groups that can have rows. The exact share for typical
// routings takes milliseconds to find, and a dispatch that misses waits for the estimate.
func mostGroupsInUse(s gemm.Shape) float64 { return float64(min(s.M, s.Groups)) / float64(s.Groups) }
