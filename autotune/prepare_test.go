package autotune

import (
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestAfterPrepareARunAllocatesNothing(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		right := correct(t, dev, small)
		launches := 0
		options := Options{DB: tempDB(t), Exclude: registry.Names(), Families: []candidates.Family{
			candidates.Single("mine", "1", func(gemm.Shape) (candidates.Kernel, error) {
				launch := func(s *device.Stream, o device.Operands, _ device.Buffer) error {
					launches++
					return right(s, o)
				}
				return candidates.Kernel{Workspace: 5 << 20, Launch: launch}, nil
			}),
		}}
		dispatch(t, open(t, dev, options), small)
		e := open(t, dev, options)
		stream := testkit.Stream(t, e.Device())
		operands := testkit.NewProblem(small).Upload(t, stream, 0, 1, 0)
		launches = 0
		prepare(t, e, small, stream)
		plan := prepare(t, e, small, stream)
		before := e.Device().Memory().Stats()
		ok(t, plan.Run(stream, operands))
		if launches != 2 || plan.Source() != Cached || e.Device().Memory().Stats() != before {
			t.Errorf("after %d launches, %+v became %+v", launches, before, e.Device().Memory().Stats())
		}
	})
}

func TestPrepareChecksAllItsArgumentsFirst(t *testing.T) {
	e := open(t, host.Open(), Options{})
	_, err := e.Prepare(t.Context(), []gemm.Shape{small, withM(small, -1)})
	testkit.Is(t, err, gemm.ErrInvalidShape)
	_, err = e.Prepare(t.Context(), []gemm.Shape{small}, nil)
	testkit.Is(t, err, device.ErrInvalidOperand)
	if e.Stats().Races != 0 || e.Device().Memory().Stats().Peak != 0 {
		t.Error("it raced, or allocated scratch memory")
	}
}

func TestARaceGivesItsScratchBack(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{Effort: Quick})
		dispatch(t, e, gemm.Shape{M: 1, N: 2048, K: 2048, Type: gemm.F32})
		// On a GPU the rig keeps a few bytes, and so one page.
		if stats := e.Device().Memory().Stats(); stats.Used > 64<<10 || stats.Reserved > 16<<20 || stats.Peak <= 16<<20 {
			t.Errorf("got %+v", stats)
		}
	})
}

func TestWithoutMemoryForScratchTheDefaultRunsUntilPrepareCanRace(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		db := tempDB(t)
		shape := gemm.Shape{M: 4, N: 1024, K: 1024, Type: gemm.BF16}
		e := open(t, dev, Options{DB: db, MemoryLimit: 512 << 20})
		stream := testkit.Stream(t, e.Device())
		filler, err := stream.Alloc(511 << 20)
		ok(t, err)
		plan := dispatch(t, e, shape)
		testkit.Is(t, plan.Unsettled(), device.ErrOutOfMemory)
		if !plan.Entrant().Default || len(stored(t, db)) > 0 {
			t.Errorf("got %+v, and stored %v", plan.Entrant(), stored(t, db))
		}

		ok(t, stream.Free(filler))
		testkit.Is(t, dispatch(t, e, gemm.Shape{M: 1 << 20, N: 1 << 20, K: 8, Type: gemm.BF16}).Unsettled(), device.ErrTooBig)
		tuned := prepare(t, e, shape)
		ok(t, tuned.Unsettled())
		if dispatch(t, e, shape) != tuned || len(stored(t, db)) != 1 {
			t.Errorf("the shape is %s, and %d decisions are stored", dispatch(t, e, shape).Source(), len(stored(t, db)))
		}
		multiply(t, plan, 0, 1, 0)
	})
}

func TestAnUntimedDispatchNeitherRacesNorWaitsNorHidesADecision(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		started, finish := make(chan struct{}), make(chan struct{})
		options := Options{DB: tempDB(t), Families: []candidates.Family{observer(func(gemm.Shape) {
			close(started)
			<-finish
		})}}
		e := open(t, dev, options)
		untimed := func(e *Engine, want Source) {
			t.Helper()
			plan, err := e.DispatchUntimed(small)
			ok(t, err)
			if plan.Source() != want {
				t.Errorf("the source is %s, want %s", plan.Source(), want)
			}
			multiply(t, plan, 0, 1, 0)
		}

		idle := e.Device().Memory().Stats()
		_, err := e.DispatchUntimed(small)
		ok(t, err)
		if e.Device().Memory().Stats() != idle {
			t.Error("it allocated scratch memory")
		}
		untimed(e, Untuned)
		if e.Stats().Races != 0 {
			t.Error("it raced")
		}

		raced := make(chan error)
		go func() {
			_, err := e.Dispatch(small)
			raced <- err
		}()
		<-started
		untimed(e, Untuned)
		close(finish)
		ok(t, <-raced)
		untimed(e, Tuned)
		untimed(open(t, dev, options), Cached)
	})
}

func TestACandidateThatOnlyTheLimitKeptOutLeavesNoDecision(t *testing.T) {
	greedy := candidates.Single("greedy", "1", func(gemm.Shape) (candidates.Kernel, error) {
		k := failing(nil)
		k.Workspace = 64 << 20
		return k, nil
	})
	db := tempDB(t)
	plan := dispatch(t, open(t, host.Open(), Options{DB: db, MemoryLimit: 32 << 20, Families: []candidates.Family{greedy}}), small)
	testkit.Is(t, plan.Unsettled(), device.ErrTooBig, "greedy")
	if len(stored(t, db)) > 0 {
		t.Error("it was stored")
	}
}
