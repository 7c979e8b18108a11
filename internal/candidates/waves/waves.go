// Package waves is a rough model of the time that a tiled GEMM takes on tensor cores. Families use it only to put
// their most promising tilings first. A race measures the real times.
package waves

import "github.com/gemmtune/gemmtune/gemm"

// These are the modelled rates of one SM.
const (
	multiplyAddsPerCycle = 2048
	loadsPerCycle        = 32 // elements of A and B, from the L2 cache
	storesPerCycle       = 32 // elements of C, counting only the time that the next tile's loads do not hide
)

// reductionCycles is the time that it takes to add the partial sums of split-K.
const reductionCycles = 4000

// Tiling is a way to divide a GEMM among thread blocks.
type Tiling struct {
	// M and N are the sides of the tile of C that one block computes.
	M, N int
	// Splits is the number of blocks that share each tile by split-K. It is 1 if K is not split.
	Splits int
}

// Blocks returns the number of thread blocks that a shape needs.
func (t Tiling) Blocks(s gemm.Shape) int {
	return s.Batch * ceilDiv(s.M, t.M) * ceilDiv(s.N, t.N) * t.Splits
}

// Cycles returns the modelled time of a shape. The blocks run in waves of one block on each SM. A block's main
// loop is bound by its arithmetic or by its loads, whichever is slower.
func (t Tiling) Cycles(s gemm.Shape, multiprocessors int) float64 {
	tileElements := float64(t.M * t.N)
	cyclesPerK := max(tileElements/multiplyAddsPerCycle, float64(t.M+t.N)/loadsPerCycle)
	mainLoop := cyclesPerK * float64(s.K) / float64(t.Splits)
	epilogue := tileElements / storesPerCycle

	waves := ceilDiv(t.Blocks(s), multiprocessors)
	cycles := float64(waves) * (mainLoop + epilogue)
	if t.Splits > 1 {
		cycles += reductionCycles
	}
	return cycles
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }
