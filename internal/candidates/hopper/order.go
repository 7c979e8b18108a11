package hopper

import (
	"math/bits"

	"github.com/gemmtune/gemmtune/gemm"
)

// panelTokens is the height of a panel of jobs. Twice as much made a GEMM of 4096³ up to 7% slower on an H100.
const panelTokens = 1024

// jobOrder mirrors the struct JobOrder in src/params.cuh, which describes it.
type jobOrder struct {
	jobs, fullPanels                                    uint32
	matrixJobs, panelJobs, panelHeight, lastPanelHeight divisor
}

func newJobOrder(s gemm.Shape, c choice) jobOrder {
	alongM, alongN, jobs := c.jobs(s)
	_, ofWeights := c.sharers()
	height := min(panelTokens/(c.tile.tokens*ofWeights), alongM)
	matrixJobs := alongM * alongN
	if groupsDivideM(s) {
		matrixJobs = alongN
	}
	return jobOrder{
		jobs:            uint32(jobs),
		fullPanels:      uint32(alongM / height),
		matrixJobs:      newDivisor(matrixJobs),
		panelJobs:       newDivisor(height * alongN),
		panelHeight:     newDivisor(height),
		lastPanelHeight: newDivisor(max(alongM%height, 1)),
	}
}

// divisor mirrors the struct Divisor in src/params.cuh.
type divisor struct{ value, multiplier, shift uint32 }

// newDivisor returns the divisor for a positive number. It is Granlund and Montgomery's method: the reciprocal is
// rounded up to 32 bits, which is exact for every dividend below 2³¹.
func newDivisor(value int) divisor {
	shift := bits.Len(uint(value - 1))
	return divisor{value: uint32(value), multiplier: uint32(ceilDiv(1<<(31+shift), value)), shift: uint32(shift)}
}
