// Package waves is a rough model of a tiled GEMM on tensor cores. It only orders tilings, for a race to time.
package waves

import "github.com/gemmtune/gemmtune/gemm"

// What one multiprocessor does in a cycle.
const (
	multiplies = 2048
	loads      = 32 // elements, from L2
	stores     = 32 // elements of C, where the next tile's loads do not hide them
)

// reduction is the cycles that it takes to add partial sums.
const reduction = 4000

// Tiling gives each block M×N elements of C, and one of that many splits of K.
type Tiling struct{ M, N, Splits int }

// Blocks returns how many a shape needs.
func (t Tiling) Blocks(s gemm.Shape) int {
	return s.Batch * ceilDiv(s.M, t.M) * ceilDiv(s.N, t.N) * t.Splits
}

// Cycles returns the time of a shape. Its blocks run in waves, each bound by its multiplies or its loads.
func (t Tiling) Cycles(s gemm.Shape, multiprocessors int) float64 {
	area := float64(t.M * t.N)
	wave := max(area/multiplies, float64(t.M+t.N)/loads)*float64(s.K)/float64(t.Splits) + area/stores
	return float64(ceilDiv(t.Blocks(s), multiprocessors))*wave + float64(min(t.Splits-1, 1)*reduction)
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }
