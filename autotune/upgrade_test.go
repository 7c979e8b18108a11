package autotune

import (
	"regexp"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/testkit/shippedtest"
)

// ofAnotherCuBLASLt returns the shipped decision for a shape, as if another cuBLASLt had raced.
func ofAnotherCuBLASLt(t *testing.T, dev device.Device, shape gemm.Shape) cache.Decision {
	model := dev.Info().Model
	databases, err := store.LoadFS(store.Shipped(model))
	ok(t, err)
	if len(databases) == 0 {
		t.Skip("nothing is shipped for this GPU")
	}
	found, err := shippedtest.Relabelled(t, databases[0]).Get(cache.Key{Device: model, Shape: shape.Canonical()})
	ok(t, err)
	found[0].Families["cublaslt"] = "12.9.1"
	return found[0]
}

func TestUnderAnotherCuBLASLtTheVocabularyStillRunsOnOurKernels(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	shape := parse(t, "16384x50257x768:bf16:nt")
	shipped := ofAnotherCuBLASLt(t, gpu, shape)
	// Without the Hopper kernel, the fastest entrant is realign around cuBLASLt, which must be passed over too.
	withoutHopper := shipped.Clone()
	withoutHopper.Entrants = slices.DeleteFunc(withoutHopper.Entrants, func(e cache.Entrant) bool { return e.Family == "hopper" })

	for want, d := range map[string]cache.Decision{`^hopper/`: shipped, `^realign/.*\+cutlass:`: withoutHopper} {
		plan := dispatch(t, open(t, gpu, Options{DB: database(t, d), Frozen: true}), shape)
		if plan.Source() != Stale || !regexp.MustCompile(want).MatchString(plan.Winner()) {
			t.Errorf("the plan is %s and runs %s, want it stale and matching %s", plan.Source(), plan.Winner(), want)
		}
	}
}

func TestUnderAnotherCuBLASLtAShortRaceConfirmsTheOldWinner(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	shape := parse(t, "256x4096x14336:bf16:nt")
	old := ofAnotherCuBLASLt(t, gpu, shape)
	d := settled(t, open(t, gpu, Options{DB: database(t, old)}), shape).Decision()

	timed := slices.DeleteFunc(slices.Clone(d.Entrants), func(e cache.Entrant) bool { return !e.Timed() })
	if !entrant(t, d, old.Winner().FullName()).Timed() || len(timed) > 12 || d.Method.Effort != old.Method.Effort {
		t.Errorf("at effort %s, these were timed: %+v", d.Method.Effort, timed)
	}
}

func TestAStaleDecisionServesItsFastestValidCandidateFinalistOrNot(t *testing.T) {
	for screenedMicros, want := range map[float64]string{5: "cpu/dot", 11: "cpu/gonum"} {
		stale := hostDecision(small, func(d *cache.Decision) {
			d.Method.Effort = "quick"
			d.Families["gone"], d.Families["also_gone"] = "1", "1"
			d.Entrants = []cache.Entrant{
				{Family: "gone", Name: "best", Outcome: cache.Finalist, Micros: 1, Samples: 15},
				{Family: "also_gone", Name: "first", Outcome: cache.Finalist, Micros: 10, Samples: 15, Default: true},
				{Family: "cpu", Name: "axpy", Outcome: cache.Screened, Micros: screenedMicros + 1, Samples: 3},
				{Family: "cpu", Name: "dot", Outcome: cache.Screened, Micros: screenedMicros, Samples: 3},
			}
		})
		e := open(t, host.Open(), Options{DB: database(t, stale), Frozen: true})
		for _, shape := range []gemm.Shape{small, withM(small, small.M-1)} {
			if plan := dispatch(t, e, shape); plan.Source() != Stale || plan.Winner() != want {
				t.Errorf("%v, screened at %g µs: the plan is %s and runs %s, want %s", shape, screenedMicros, plan.Source(), plan.Winner(), want)
			}
		}
	}
}

func TestAWinnerThatThisBuildLacksGivesWayToTheNextFastest(t *testing.T) {
	for effort, want := range map[string]Source{"normal": Cached, "quick": Stale} {
		d := hostDecision(small, func(d *cache.Decision) {
			d.Method.Effort = effort
			d.Entrants[0].Name = "removed"
		})
		plan := dispatch(t, open(t, host.Open(), Options{DB: database(t, d), Frozen: true}), small)
		if plan.Source() != want || plan.Winner() != "cpu/axpy" {
			t.Errorf("the plan is %s and runs %s, want it %s", plan.Source(), plan.Winner(), want)
		}
	}
}

func TestACandidateThatRefusedToLaunchIsTriedAgain(t *testing.T) {
	dev := host.Open()
	right := correct(t, dev, small)
	for name, test := range map[string]struct {
		refusedInRaces int
		wantTimed      bool
	}{"once": {1, true}, "always": {99, false}} {
		db := tempDB(t)
		engines := 0
		refuse := func(*device.Stream, device.Operands) error {
			if engines <= test.refusedInRaces {
				return candidates.ErrRefused
			}
			return nil
		}
		next := func(policy Policy) *Plan {
			engines++
			families := []candidates.Family{candidate("mine", refuse, right)}
			return settled(t, open(t, dev, Options{DB: db, Effort: Quick, OnMiss: policy, Families: families}), small)
		}

		var sources []Source
		for _, policy := range []Policy{TuneNow, Fail, TuneNow, TuneNow} {
			sources = append(sources, next(policy).Source())
		}
		if want := []Source{Tuned, Cached, Tuned, Cached}; !slices.Equal(sources, want) {
			t.Errorf("%s: the plans were %v, want %v", name, sources, want)
		}
		if mine := entrant(t, stored(t, db)[0], "mine"); mine.Timed() != test.wantTimed {
			t.Errorf("%s: the record is %+v", name, mine)
		}
	}
}

func TestAStoredWinnerThatLackedMemoryOnceIsBuiltLater(t *testing.T) {
	short := true
	changeProvider(t, &cpu.Spec, func(p *family.Provider) error {
		build := p.Build
		p.Build = func(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
			if short && c.Name == "dot" {
				return candidates.Kernel{}, device.ErrOutOfMemory
			}
			return build(shape, c)
		}
		return nil
	})
	e := open(t, host.Open(), Options{DB: database(t, hostDecision(small))})
	testkit.Is(t, dispatch(t, e, small).Unsettled(), device.ErrOutOfMemory)
	borrower := withM(small, small.M-1)
	plan, err := e.DispatchUntimed(borrower)
	ok(t, err)
	testkit.Is(t, plan.Unsettled(), device.ErrOutOfMemory)

	short = false
	if plan, err := e.DispatchUntimed(borrower); err != nil || plan.Winner() != "cpu/dot" || plan.Unsettled() != nil {
		t.Errorf("the borrower got %+v, %v", plan, err)
	}
	if plan := prepare(t, e, small); plan.Winner() != "cpu/dot" || plan.Unsettled() != nil || e.Stats().Races != 0 {
		t.Errorf("%s runs, after %d races: %v", plan.Winner(), e.Stats().Races, plan.Unsettled())
	}
}

// A family loads a kernel's code when it first builds the kernel, and cuBLASLt loads a type's when it is first asked.
func TestAfterPreloadAnUntimedDispatchMeetsNoKernelForTheFirstTime(t *testing.T) {
	type kernel struct {
		name           string
		elementType    gemm.Type
		transA, transB bool
	}
	var built map[kernel]bool
	changeProvider(t, &cpu.Spec, func(p *family.Provider) error {
		build := p.Build
		p.Build = func(s gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
			built[kernel{c.Name, s.Type, s.TransA, s.TransB}] = true
			return build(s, c)
		}
		return nil
	})

	for _, policy := range []Policy{Untimed, Background} {
		built = map[kernel]bool{}
		dev := host.Open()
		release := occupy(t, dev) // so that nothing races
		e := open(t, dev, Options{DB: database(t, hostDecision(small)), OnMiss: policy})
		if policy != Background {
			ok(t, e.Preload())
		}
		preloaded := len(built)
		for _, shape := range []gemm.Shape{small, parse(t, "7x9x11:f16:tn"), parse(t, "70x90x110:f32:nn")} {
			_, err := e.DispatchUntimed(shape)
			ok(t, err)
		}
		if len(built) != preloaded {
			t.Errorf("under %s, %d kernels were built after the first %d", policy, len(built)-preloaded, preloaded)
		}
		ok(t, e.Close())
		release()
	}
}
