package hopper

import (
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// panelTokens is the height of a panel of jobs. Twice as much made a GEMM of 4096³ up to 7% slower on an H100.
const panelTokens = 1024

// jobOrder mirrors the struct JobOrder in src/params.cuh, which describes it.
type jobOrder struct {
	jobs, fullPanels                                    uint32
	matrixJobs, panelJobs, panelHeight, lastPanelHeight kernels.Divisor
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
		matrixJobs:      kernels.NewDivisor(matrixJobs),
		panelJobs:       kernels.NewDivisor(height * alongN),
		panelHeight:     kernels.NewDivisor(height),
		lastPanelHeight: kernels.NewDivisor(max(alongM%height, 1)),
	}
}
