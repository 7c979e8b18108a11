package bench

import (
	"errors"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/routing"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

const expertsKey = "12x8x16:bf16:nt:groups=8"

func TestAGroupedPlanIsComparedWithWhatItsEngineRunsUntuned(t *testing.T) {
	var excluded []string
	for range 2 {
		engine, err := autotune.Open(autotune.Options{
			Device: device.Host, DB: autotune.InMemory, OnMiss: autotune.Untimed, Exclude: excluded,
		})
		testkit.OK(t, err)
		b, err := New(engine, "", rig.Method{}, false)
		testkit.OK(t, err)
		untuned, err := engine.Dispatch(parse(t, expertsKey))
		testkit.OK(t, err)

		r, err := b.Measure(t.Context(), untuned)
		testkit.OK(t, errors.Join(err, b.Close(), engine.Close()))
		testkit.Is(t, r.Baseline.Missing, errNoBaseline, "no grouped GEMM")
		if r.Baseline.OwnDefault != untuned.Winner() || r.Default == 0 || r.DefaultAgain == 0 || r.HeuristicBest != 0 || r.Floor == 0 {
			t.Errorf("without %q, the default is %s, and the result is %+v", excluded, untuned.Winner(), r)
		}
		excluded = []string{untuned.Winner()}
	}
}

func TestEveryPassOfAReplayHasTheSameRoutings(t *testing.T) {
	b, planOf := openOnHost(t, hopper)
	plan := planOf(expertsKey)
	c, err := b.newContest(t.Context(), plan, rig.Method{})
	t.Cleanup(func() { testkit.OK(t, c.close()) })
	testkit.OK(t, err)
	routings, err := c.uploadRoutings(b.rig.Stream(), plan.Shape())
	testkit.OK(t, err)

	var seen []routing.Ends
	spy := candidates.Kernel{Launch: func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
		seen = append(seen, operand.HostEnds(plan.Shape(), o))
		return nil
	}}
	typical := routing.Typical(plan.Shape())
	want := slices.Concat(typical, typical[:1])
	for pass := range 2 {
		seen = nil
		testkit.OK(t, enqueueSteps([]replayStep{{entrant{spy, c.plan.scratch}, len(want), routings}}))
		if !slices.EqualFunc(seen, want, slices.Equal) {
			t.Errorf("pass %d has the routings %v, want %v", pass, seen, want)
		}
	}
}
