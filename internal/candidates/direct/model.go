package direct

import (
	"math"

	"github.com/gemmtune/gemmtune/gemm"
)

// The model only orders the choices, and a race decides among the first. Its constants are in microseconds.
// They were fitted to a sweep of every choice over 28 awkward shapes on an H100.
const (
	memoryBytesPerMicro = 2.8e6
	// Split-K costs a second kernel, and a trip of the partial sums through the L2 cache.
	addSplitsMicros, partialBytesPerMicro = 2, 4.9e5

	// These are the rates of one SM in the tiled kernel.
	sliceBytesPerMicro, storedSumsPerMicro        = 6.8e4, 1.5e4
	tensorProductsPerMicro, floatProductsPerMicro = 3.2e6, 3.8e5
	sharedBytesPerSM                              = 227 << 10
	// A block of the tiled kernel waits this long to start and finish, and for each slice that no other hides.
	tileLatency, sliceLatency = 1.6, 0.88

	// In the kernel dot, an SM spends this long on a block, and on each cache line that its warps touch in a step.
	dotBlockMicros, dotLineMicros = 0.29, 0.0035
	dotStepLatency                = 1.6
	dotBlocksPerSM                = 8
)

// micros estimates a choice's time. Three things can bound it: the work of an SM, the latency of the blocks that an SM
// runs one after another, and memory. They overlap imperfectly, so the estimate is the length of their vector.
func (c choice) micros(s gemm.Shape, multiprocessors int) float64 {
	depth, splits := c.split(s)
	blocks, steps := ceilDiv(c.blocksPerSplit(s)*splits, multiprocessors), float64(ceilDiv(depth, c.step()))

	var block blockCost
	if c.tile != nil {
		block = c.tile.cost(steps)
	} else {
		block = dotCost(s, 1<<c.log2Lanes, steps)
	}
	work := float64(blocks) * block.work
	latency := float64(ceilDiv(blocks, block.perSM)) * block.latency
	m, n, k := float64(s.M), float64(s.N), float64(s.K)
	memory := float64(s.Batch*s.Type.Size()) * (m*k + k*n + m*n) / memoryBytesPerMicro

	micros := math.Hypot(math.Hypot(work, latency), memory)
	if splits > 1 {
		micros += addSplitsMicros + float64(c.workspace(s))/partialBytesPerMicro
	}
	return micros
}

// blockCost is how long a block keeps its SM busy, how long it waits, and how many blocks can wait together.
type blockCost struct {
	work, latency float64
	perSM         int
}

func (t *tile) cost(steps float64) blockCost {
	productsPerMicro := tensorProductsPerMicro
	if t.isFloat {
		productsPerMicro = floatProductsPerMicro
	}
	sums, sliceBytes := float64(t.rows*t.cols), float64((t.rows+t.cols)*t.depth*t.types()[0].Size())
	step := sliceBytes/sliceBytesPerMicro + sums*float64(t.depth)/productsPerMicro
	return blockCost{
		work:    steps*step + sums/storedSumsPerMicro,
		latency: tileLatency + steps*sliceLatency/float64(t.stages-1),
		perSM:   min(t.blocksPerSM, sharedBytesPerSM/(min(t.stages, int(steps))*t.stageBytes("nt"))),
	}
}

func dotCost(s gemm.Shape, lanes int, steps float64) blockCost {
	// A warp spans some elements of K and some of C, and each stored row among those is another cache line.
	alongK := min(lanes, warpThreads)
	alongC := warpThreads / alongK
	linesOfA, linesOfB := ceilDiv(alongC, s.N), min(alongC, s.N)
	if s.TransA {
		linesOfA = alongK
	}
	if !s.TransB && s.N > 1 {
		linesOfB = alongK
	}
	return blockCost{
		work:    dotBlockMicros + steps*float64(linesOfA+linesOfB)*dotLineMicros,
		latency: steps * dotStepLatency,
		perSM:   dotBlocksPerSM,
	}
}
