package hopper

import (
	"math"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/routing"
)

// These figures only order the choices, and a race measures the real times. They are for one SM unless they say
// otherwise, and were fitted to every choice of 184 shapes on an H100.
const (
	// productBytesPerCycle is the tensor cores' multiply-adds, times the bytes of an element.
	productBytesPerCycle = 4096
	// sharedBytesPerCycle is how fast WGMMA can read its operands.
	sharedBytesPerCycle = 128
	// loadedBytesPerCycle is how fast TMA fills shared memory. Multicast hardly changes it, because the GPU already
	// merges the requests of neighbouring SMs.
	loadedBytesPerCycle = 78
	// memoryBytesPerCycle is the bandwidth of the whole GPU's memory.
	memoryBytesPerCycle = 1750
	// storedSumsPerCycle is the speed of the epilogue.
	storedSumsPerCycle = 8
	// exchangedSumsPerCycle is how fast a block sends the sums of split-K to the cluster's other blocks.
	exchangedSumsPerCycle = 4.5
	// sliceLatency is the part of a slice's time that only another block on the SM can hide.
	sliceLatency = 130
	// blockLatency is the wait for a block's first slice, and for its last store.
	blockLatency = 2000
	// exchangeLatency is the wait for the cluster's other blocks under split-K.
	exchangeLatency = 600
)

// largeClusterShare is the share of the SMs that clusters of over two blocks can use. A cluster must lie within one
// GPU processing cluster (GPC), and the GPCs' sizes are not all multiples of four.
const largeClusterShare = 0.91

// work is what the model knows of a shape.
type work struct {
	gemm.Shape
	// groupSizes has the size of every group in each of the typical routings.
	groupSizes []int
	// movedBytes is the size of the matrices, without their padding or the weights of idle groups.
	movedBytes float64
}

func newWork(s gemm.Shape) work {
	bytesOf := func(l gemm.Layout) float64 { return operand.Elements(l) * float64(l.Type.Size()) }
	w := work{Shape: s, movedBytes: bytesOf(s.A()) + routing.ShareInUse(s)*bytesOf(s.B()) + bytesOf(s.C())}
	if groupsDivideM(s) {
		for _, ends := range routing.Typical(s) {
			w.groupSizes = append(w.groupSizes, ends.Sizes()...)
		}
	}
	return w
}

// typicalJobs returns how many jobs a choice has, and how many slices a block multiplies in each.
func (c choice) typicalJobs(w work) (jobs, slices int) {
	_, alongN, jobs := c.jobs(w.Shape)
	slices = ceilDiv(slicesOf(w.Shape), c.splits)
	switch {
	case w.GroupsDivideK():
		slices = ceilDiv(slices, w.Groups)
	case w.Groups > 0:
		_, ofWeights := c.sharers()
		rowsOfJobs := 0
		for _, size := range w.groupSizes {
			rowsOfJobs += ceilDiv(size, c.tile.tokens*ofWeights)
		}
		jobs = ceilDiv(rowsOfJobs*alongN, routing.TypicalCount)
	}
	return jobs, slices
}

// cycles returns the modelled time of some work.
func (c choice) cycles(w work, multiprocessors int) float64 {
	if c.clusterSize() > 2 {
		multiprocessors = max(int(largeClusterShare*float64(multiprocessors)), 1)
	}
	jobs, slicesEach := c.typicalJobs(w)
	// The busiest SM computes this many tiles, and takes them in this many rounds.
	tileCount := float64(ceilDiv(jobs*c.clusterSize(), multiprocessors))
	rounds := math.Ceil(tileCount / float64(c.blocksPerSM))
	slices := float64(slicesEach)
	sums := float64(c.tile.tokens * c.tile.weights)

	computing := tileCount*(slices*c.tile.sliceCycles()+sums/storedSumsPerCycle) + rounds*slices*sliceLatency
	moving := w.movedBytes / memoryBytesPerCycle
	// The two overlap, but not fully when they take about as long.
	cycles := math.Hypot(computing, moving)
	if c.splits == 1 {
		return cycles + blockLatency
	}
	sentShare := float64(c.splits-1) / float64(c.splits)
	return cycles + rounds*blockLatency + exchangeLatency + tileCount*sums*sentShare/exchangedSumsPerCycle
}

// sliceCycles returns the time for which one slice occupies the slowest of an SM's resources.
func (t *tile) sliceCycles() float64 {
	rows, cols := t.sides()
	multiplying := float64(rows*cols*sliceBytes) / productBytesPerCycle
	reading := float64(rows/wgmmaRows*(wgmmaRows+cols)*sliceBytes) / sharedBytesPerCycle
	loading := float64((t.tokens+t.weights)*sliceBytes) / loadedBytesPerCycle
	return max(multiplying, reading, loading)
}
