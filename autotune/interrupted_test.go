package autotune

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// sameBitsWhenShared computes some digests on an idle GPU, and again while another process shares it by time slicing.
// A race checks only the first case, and a kernel can be right there and go wrong when it is interrupted.
func sameBitsWhenShared(t *testing.T, e *Engine, digests func(*repeater) map[string]uint32) {
	r := newRepeater(t, e.Device())
	alone := digests(r)
	testkit.StartRival(t)
	for name, shared := range digests(r) {
		if shared != alone[name] {
			t.Errorf("%s gives other bits", name)
		}
	}
	t.Logf("%d were compared", len(alone))

	// The comparison shows nothing unless the other process is still using the GPU.
	probe, err := rig.New(e.Device())
	ok(t, err)
	testkit.Is(t, errors.Join(probe.CheckIdle(), probe.Close()), rig.ErrBusy)
}

// unsafeCluster matches the name of a cuBLASLt candidate that docs/cublaslt.md advises against on a shared GPU.
var unsafeCluster = regexp.MustCompile(`_cluster([6-9]|[1-9][0-9])`)

func TestShippedWinnersGiveTheSameBitsOnASharedGPU(t *testing.T) {
	if testkit.IsRival(t) {
		return
	}
	e, plans := shippedPlans(t)
	kernels := map[string]*Plan{} // Many shapes share a kernel, and one of them stands for the rest.
	for _, plan := range plans {
		if s := plan.Shape(); !unsafeCluster.MatchString(plan.Winner()) {
			kernels[fmt.Sprint(plan.Winner(), s.Type, s.Transposes(), s.Epilogue, s.Groups)] = plan
		}
	}

	const micros = 5000 // for each beta, which is a few of the driver's time slices
	sameBitsWhenShared(t, e, func(r *repeater) map[string]uint32 {
		digests := map[string]uint32{}
		for _, plan := range kernels {
			times := int(math.Ceil(micros / max(plan.Decision().Winner().Micros, 20)))
			digests[fmt.Sprint(plan.Shape(), " ", plan.Winner())] = r.digest(t, plan.Shape(), plan.Run, times)
		}
		return digests
	})
}

func TestEveryCandidateGivesTheSameBitsOnASharedGPU(t *testing.T) {
	if testkit.IsRival(t) {
		return
	}
	e := open(t, openModernGPU(t), Options{})
	sameBitsWhenShared(t, e, func(r *repeater) map[string]uint32 {
		digests := map[string]uint32{}
		// With a short K, a kernel spends its time passing from tile to tile, where cuBLASLt's went wrong.
		for key, times := range map[string]int{
			"16384x16384x8:nn": 15, "16x262144x64:nt": 150, "768x2304x16384:tn": 40, "64x2048x8192:nt": 150,
			"8192x8192x128" + blockScaled: 15, "16x2048x16384" + blockScaled: 150, "64x2048x16384:e4m3:nt:scale_a=row:scale_b=row": 150,
		} {
			shape, err := gemm.Parse(key)
			ok(t, err)
			for name, kernel := range kernelsFor(t, e, shape) {
				run := func(s *device.Stream, o device.Operands) error { return launch(kernel, s, o) }
				digests[key+" "+name] = r.digest(t, shape, run, times)
			}
		}
		return digests
	})
}

// The heuristic's cluster of 2×4 faults now and then on a shared GPU. This tests what docs/cublaslt.md advises there.
func TestTheHeuristicsClustersOfFourByOneGiveTheSameBitsOnASharedGPU(t *testing.T) {
	if testkit.IsRival(t) {
		return
	}
	gpu := openWholeHopper(t)
	openCuBLASLt(t, gpu)
	e := open(t, gpu, Options{OnMiss: Untimed, Exclude: []string{"*_cluster[6-9]*", "*_cluster[1-9][0-9]*"}})
	var plans []*Plan
	for _, shape := range ordinaryShapes(t) {
		const cluster4x1 = 4
		plan := dispatch(t, e, shape)
		switch params := decodeParams(t, plan.Entrant().Params); {
		case params.Config.Cluster == cluster4x1:
			plans = append(plans, plan)
		case params.hasLargeCluster():
			t.Fatalf("%v still runs %s", shape, plan.Winner())
		}
	}
	if len(plans) == 0 {
		t.Fatal("no default has a large cluster, so the test shows nothing")
	}

	const times = 400 // which spans several of the driver's time slices
	sameBitsWhenShared(t, e, func(r *repeater) map[string]uint32 {
		digests := map[string]uint32{}
		for _, plan := range plans {
			digests[fmt.Sprint(plan.Shape(), " ", plan.Winner())] = r.digest(t, plan.Shape(), plan.Run, times)
		}
		return digests
	})
}
