package preload

import (
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cublaslt"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/lookup"
)

// These are rough host costs of serving an eager call, in microseconds, beyond what cuBLAS itself would take.
// A program that is bound by its launches pays them in full, so a winner must save more on the GPU.
const (
	// ownKernelCost is small, because the driver launches one of our kernels sooner than cuBLAS launches its own.
	ownKernelCost = 0.5
	// cuBLASLtCost is that of going through Go to reach the library that the program was calling anyway.
	cuBLASLtCost = 2
	// workspaceCost is that of the events around a workspace, and of the further kernels that usually come with one.
	workspaceCost = 15
)

// fastAccumulationShare is about how much of its time cuBLASLt can save by fast accumulation. No race times that.
const fastAccumulationShare = 0.12

const (
	reasonNoBaseline = "cuBLASLt was not timed on the shape, so no gain is known"
	reasonNoGain     = "no kernel is known to beat cuBLAS on the shape"
	reasonSmallGain  = "the gain is less than the host's cost of serving the call"
)

// verdict says whether to serve a call.
type verdict struct {
	// reason says why to pass the call on, or is "" to serve it.
	reason      string
	savedMicros float64
}

// weigh compares the entrant that a plan runs with cuBLASLt's first choice, which stands in for the program's own call.
// It gives one verdict for an eager call, and one for a call that is captured in a graph, whose host cost is paid once.
func weigh(d cache.Decision, e cache.Entrant, workspace int, fastAccumulation bool) (eager, captured verdict) {
	baseline := d.BaselineMicros()
	if baseline == 0 || d.FirstChoiceMicros == 0 && d.Default().Family != cublaslt.Spec.Name {
		return verdict{reason: reasonNoBaseline}, verdict{reason: reasonNoBaseline}
	}
	if fastAccumulation {
		baseline *= 1 - fastAccumulationShare
	}

	timed, found := timedRecord(d, e)
	if !found {
		return verdict{reason: reasonNoGain}, verdict{reason: reasonNoGain}
	}
	return judge(baseline-timed.Micros, hostCost(e, workspace)), judge(baseline-microsInGraph(d, timed), 0)
}

// timedRecord returns the record that has an entrant's time. A borrowed plan may run an untimed candidate of its own
// shape: either the default, or one that realigns as a timed candidate of the lender's does.
func timedRecord(d cache.Decision, e cache.Entrant) (_ cache.Entrant, found bool) {
	if e.Timed() {
		return e, true
	}
	for _, other := range d.Entrants {
		if other.Timed() && registry.SameWrapping(e, other) {
			return other, true
		}
	}
	return cache.Entrant{}, false
}

// microsInGraph returns an entrant's time in a graph, on the scale of the eager times. The default was timed in both
// ways, and so links the two scales.
func microsInGraph(d cache.Decision, e cache.Entrant) float64 {
	captured, byDefault := lookup.Captured(d, e), d.Default()
	switch {
	case captured.GraphMicros > 0 && byDefault.GraphMicros > 0:
		return captured.GraphMicros - byDefault.GraphMicros + byDefault.Micros
	case captured.Timed():
		return captured.Micros
	}
	return e.Micros
}

func hostCost(e cache.Entrant, workspace int) float64 {
	cost := ownKernelCost
	if e.Family == cublaslt.Spec.Name {
		cost = cuBLASLtCost
	}
	if workspace > 0 {
		cost += workspaceCost
	}
	return cost
}

func judge(gainMicros, costMicros float64) verdict {
	const roundingError = 1e-6
	switch {
	case gainMicros <= roundingError:
		return verdict{reason: reasonNoGain}
	case gainMicros <= costMicros:
		return verdict{reason: reasonSmallGain}
	}
	return verdict{savedMicros: gainMicros}
}

// cuBLASMayUseF16 reports whether a call lets cuBLAS use FP16 where that is much faster than what a race timed.
// The properties are zero on the host.
func cuBLASMayUseF16(call Call, shape gemm.Shape, gpu cuda.Properties) bool {
	// A GeForce GPU's tensor cores sum at twice the rate in FP16.
	sumsInF16 := call.ComputeType == computeF16 && strings.Contains(gpu.Name, "GeForce")
	// This deprecated algorithm lets cuBLAS convert FP32 inputs, but only Volta and Turing heed it. CuPy passes it to all.
	convertsInputs := call.Algorithm == algorithmTensorOp && shape.Type.Stored() == gemm.F32 && gpu.Capability.Major == 7
	return sumsInF16 || convertsInputs
}
