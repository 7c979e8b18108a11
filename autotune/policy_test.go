package autotune

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/input"
)

// This is the table of docs/database.md.
func TestEachPolicyAgainstEachStateOfTheDatabase(t *testing.T) {
	shape := withM(small, 15)
	wider := small
	lessEffort := func(d *cache.Decision) { d.Method.Effort = "quick" }
	allChanged := func(d *cache.Decision) { d.Families["cpu"] = "0" }
	winnerChanged := func(d *cache.Decision) {
		d.Entrants[0].Family = "mine"
		d.Families["mine"] = "0"
		d.Entrants[0].Name = ""
	}
	barelyAhead := func(d *cache.Decision) { d.Entrants[2].Micros = 1.01 }
	wrongDefault := func(d *cache.Decision) {
		d.Entrants = []cache.Entrant{
			{Family: "cpu", Name: "gone", Micros: 1, Samples: 1},
			{Family: "cpu", Name: "gonum", Outcome: cache.Wrong},
		}
	}
	for name, test := range map[string]struct {
		decision cache.Decision
		// These are the outcomes under each policy: "race", "miss", or the plan's source and its candidate.
		tune, untimed, fail string
	}{
		"exact": {
			decision: hostDecision(shape),
			tune:     "cached dot", untimed: "cached dot", fail: "cached dot",
		},
		"a neighbour": {
			decision: hostDecision(wider),
			tune:     "borrowed dot", untimed: "borrowed dot", fail: "borrowed dot",
		},
		"no gain to lend": {
			decision: hostDecision(wider, barelyAhead),
			tune:     "borrowed gonum", untimed: "borrowed gonum", fail: "borrowed gonum",
		},
		"less effort": {
			decision: hostDecision(shape, lessEffort),
			tune:     "race", untimed: "stale dot", fail: "stale dot",
		},
		"a changed winner": {
			decision: hostDecision(shape, winnerChanged),
			tune:     "race", untimed: "stale axpy", fail: "stale axpy",
		},
		"all changed": {
			decision: hostDecision(shape, allChanged),
			tune:     "race", untimed: "stale gonum", fail: "stale gonum",
		},
		"a stale neighbour": {
			decision: hostDecision(wider, lessEffort),
			tune:     "race", untimed: "stale dot", fail: "stale dot",
		},
		"a wrong default": {
			decision: hostDecision(wider, wrongDefault),
			tune:     "borrowed axpy", untimed: "borrowed axpy", fail: "borrowed axpy",
		},
		"a smaller one": {
			decision: hostDecision(withM(small, 14)),
			tune:     "race", untimed: "untuned gonum", fail: "miss",
		},
		"absent": {
			decision: hostDecision(withM(small, 999)),
			tune:     "race", untimed: "untuned gonum", fail: "miss",
		},
	} {
		for policy, want := range map[Policy]string{TuneNow: test.tune, Untimed: test.untimed, Fail: test.fail} {
			o := Options{DB: database(t, test.decision), OnMiss: policy}
			if test.decision.Families["mine"] != "" {
				o.Families = []candidates.Family{candidate("mine")}
			}
			e := open(t, host.Open(), o)
			got := "miss"
			plan, err := e.Dispatch(shape)
			if !errors.Is(err, ErrMiss) {
				ok(t, err)
				multiply(t, plan, 0, 1, 0)
				got = fmt.Sprint(plan.Source(), " ", plan.Entrant().Name)
			}
			stats := e.Stats()
			if stats.Races > 0 && stats.RaceTime > 0 {
				got = "race"
			}
			wantHit := want == test.tune && want != "race"
			if got != want || stats.Hits+stats.Misses != 1 || wantHit != (stats.Hits == 1) {
				t.Errorf("%s under %s: got %s, want %s; %+v", name, policy, got, want, stats)
			}
		}
	}
}

func TestAFrozenEngineIgnoresWhatIsStoredLater(t *testing.T) {
	db := database(t, hostDecision(withM(small, 1)))
	frozen := open(t, host.Open(), Options{DB: db, Frozen: true})
	live := open(t, host.Open(), Options{DB: db, OnMiss: Fail})
	ok(t, os.Rename(database(t, hostDecision(small)), db))
	if a, b := dispatch(t, frozen, small).Source(), dispatch(t, live, small).Source(); a != Untuned || b != Cached {
		t.Errorf("the frozen engine's plan is %s, and the other's %s", a, b)
	}
}

func TestASweepRacesOnceABucketAndThenNeverMisses(t *testing.T) {
	for name, at := range map[string]func(int) gemm.Shape{
		"M in serving":           func(m int) gemm.Shape { return gemm.Shape{M: m, N: 3, K: 2, Type: gemm.F32, TransB: true} },
		"K in a weight gradient": func(k int) gemm.Shape { return gemm.Shape{M: 3, N: 2, K: k, Type: gemm.F32, TransA: true} },
	} {
		t.Run(name, func(t *testing.T) {
			e := open(t, host.Open(), Options{DB: tempDB(t), Effort: Quick})
			for size := 1; size <= 4096; size++ {
				if plan := dispatch(t, e, at(size)); size%401 == 0 {
					multiply(t, plan, 0, 1, 0)
				}
			}
			if stats := e.Stats(); stats.Races > 64 || stats.Hits < 4096-64 {
				t.Errorf("got %+v", stats)
			}
			for size := 1; size <= 4096; size = gemm.Bucket(size + 1) {
				settled(t, e, at(size)) // in case the machine was busy
			}
			strict := open(t, host.Open(), Options{DB: e.databases.Writable.Path(), Effort: Quick, OnMiss: Fail})
			for size := 1; size <= 4096; size++ {
				dispatch(t, strict, at(size))
			}
			_, err := strict.Dispatch(at(4097))
			testkit.Is(t, err, ErrMiss, "no ordinary decision")
		})
	}
}

func TestConcurrentMissesRaceAboutOnceABucket(t *testing.T) {
	e := open(t, host.Open(), Options{Effort: Quick})
	unblock := blockRaces(t, e) // so that they all miss before any has raced
	errs := make([]error, 256)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = e.Dispatch(gemm.Shape{M: 1025 + i, N: 3, K: 2, Type: gemm.F32}) })
	}
	time.Sleep(50 * time.Millisecond)
	unblock()
	wg.Wait()
	if errors.Join(errs...) != nil || e.Stats().Races > 2*4 {
		t.Errorf("got %+v for 4 buckets: %v", e.Stats(), errors.Join(errs...))
	}
}

func TestAStaleDecisionHidesNoFreshLender(t *testing.T) {
	db := database(t, hostDecision(small), hostDecision(withM(small, 15), func(d *cache.Decision) { d.Families["cpu"] = "0" }))
	if plan := dispatch(t, open(t, host.Open(), Options{DB: db, OnMiss: Fail}), withM(small, 15)); plan.Source() != Borrowed {
		t.Errorf("it is %s", plan.Source())
	}
}

func TestPrepareAndNoBorrowRaceTheExactShape(t *testing.T) {
	shape := withM(small, 15).Canonical()
	e := open(t, host.Open(), Options{DB: database(t, hostDecision(small)), Effort: Quick})
	first := dispatch(t, e, shape)
	then := prepare(t, e, shape)
	if first.Source() != Borrowed || then.Decision().Shape != shape || dispatch(t, e, shape) != then {
		t.Errorf("got %s, and then the decision for %v", first.Source(), then.Decision().Shape)
	}

	noBorrow := open(t, host.Open(), Options{DB: database(t, hostDecision(small)), Effort: Quick, NoBorrow: true})
	if plan := dispatch(t, noBorrow, shape); plan.Source() != Tuned {
		t.Errorf("got %s", plan.Source())
	}
}

func TestAnUntimedDispatchBorrowsOnceThereIsALender(t *testing.T) {
	e := open(t, host.Open(), Options{Effort: Quick})
	for _, want := range []Source{Untuned, Borrowed} {
		plan, err := e.DispatchUntimed(withM(small, 15))
		ok(t, err)
		if plan.Source() != want {
			t.Errorf("got %s, want %s", plan.Source(), want)
		}
		settled(t, e, small)
	}
}

func TestACallersWinnerIsLentOnlyWhereItProvesRight(t *testing.T) {
	// The candidate is right for 15 rows. For 14 rows it writes nothing, and so is wrong.
	right := correct(t, host.Open(), withM(small, 15))
	mine := candidates.Single("mine", "1", func(s gemm.Shape) (candidates.Kernel, error) {
		if s.M == 14 {
			return candidate("idle").Build(s, candidates.Candidate{})
		}
		return candidate("mine", right).Build(s, candidates.Candidate{})
	})
	db := database(t, hostDecision(small, func(d *cache.Decision) {
		d.Entrants[0].Family = "mine"
		d.Entrants[0].Name = ""
		d.Families["mine"] = "1"
	}))
	for _, test := range []struct {
		policy Policy
		m      int
		want   string
	}{
		{policy: TuneNow, m: 15, want: "mine"},
		{policy: TuneNow, m: 14, want: "cpu/axpy"},
		{policy: Untimed, m: 15, want: "cpu/axpy"},
	} {
		e := open(t, host.Open(), Options{DB: db, OnMiss: test.policy, Families: []candidates.Family{mine}})
		plan := dispatch(t, e, withM(small, test.m))
		multiply(t, plan, 0, 1, 0)
		if plan.Winner() != test.want || plan.Source() != Borrowed {
			t.Errorf("%+v: got %s, %s", test, plan.Winner(), plan.Source())
		}
	}

	e := open(t, host.Open(), Options{DB: db, Families: []candidates.Family{mine}})
	unblock := blockRaces(t, e)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := e.DispatchContext(ctx, withM(small, 15))
	unblock()
	testkit.Is(t, err, context.DeadlineExceeded)
	if dispatch(t, e, withM(small, 15)).Winner() != "mine" {
		t.Error("a check that was cut short left a lessEffort plan")
	}
}

func TestAStoredCandidateIsBuiltOnlyIfItsFamilyKnowsIt(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{Effort: Quick})
		d := settled(t, e, small).Decision()
		const params = `{"algo":[7,7,7,7,7,7,7,7],"config":{"id":7777}}`
		var forged []cache.Entrant
		for family := range d.Families {
			for _, name := range []string{"", "8x8_w9999", "sm90_bf16_nt_pingpong_64x128x64_split999999", "ends_0x0x0+cublaslt:x"} {
				forged = append(forged, cache.Entrant{Family: family, Name: name, Params: params, Micros: 1e-3, Samples: 1})
			}
		}
		d.Entrants = append(forged, d.Entrants...)
		plan := dispatch(t, open(t, dev, Options{DB: database(t, d), Effort: Quick}), small)
		multiply(t, plan, 0, 1, 0)
		if plan.Source() != Cached || slices.Contains(forged, plan.Entrant()) {
			t.Errorf("got %+v, %s", plan.Entrant(), plan.Source())
		}
	})
}

// checkEntrants builds and checks each entrant on a shape, and returns what is wrong with each.
func checkEntrants(t *testing.T, e *Engine, shape gemm.Shape, entrants ...cache.Entrant) (all []error) {
	r, err := rig.New(e.Device())
	ok(t, err)
	scratch, err := r.NewScratch(t.Context(), shape, rig.Method{WarmCache: true})
	ok(t, err)
	for _, entrant := range entrants {
		kernel, fault := e.tuner.Catalog.Build(shape, entrant)
		if fault == nil {
			fault = scratch.Check(t.Context(), kernel)
			ok(t, kernel.Release())
		}
		all = append(all, fault)
	}
	ok(t, errors.Join(scratch.Close(), r.Close()))
	return all
}

func TestAnyCandidateThatAcceptsABorrowingShapeIsRightForIt(t *testing.T) {
	e := open(t, openModernGPU(t), Options{})
	lent := 0
	// In each row, the first shape is tuned and the others borrow from it.
	for _, keys := range [][]string{
		{"16x1024x2048:nt", "9x1024x2048:nt", "13x1000x1992:nt"},
		{"192x2048x4096:f16:nt", "129x2048x4096:f16:nt"},
		{"768x768x4096:tn", "768x768x3969:tn"},
		{"1024x1023x511", "961x1001x509"},
	} {
		var d cache.Decision
		for i, key := range keys {
			shape, err := gemm.Parse(key)
			ok(t, err)
			if i == 0 {
				d = settled(t, e, shape).Decision()
				continue
			}
			entrants := e.databases.Runnable(d)
			for j, fault := range checkEntrants(t, e, shape.Canonical(), entrants...) {
				if fault == nil {
					lent++
				} else if !errors.Is(fault, candidates.ErrUnsupported) && !errors.Is(fault, candidates.ErrRefused) {
					t.Errorf("%s, %s: %v", key, entrants[j].FullName(), fault)
				}
			}
		}
	}
	t.Logf("%d were lent", lent)
	if lent == 0 {
		t.Fail()
	}
}

func TestAnotherCuBLASLtsAlgorithmIsMadeAnewFromItsConfiguration(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	shape := gemm.Shape{M: 256, N: 512, K: 512, Type: gemm.BF16, TransB: true}.Canonical()
	e := open(t, gpu, Options{Effort: Quick})
	corrupted := slices.Collect(e.tuner.Catalog.Offers(shape))[0].Entrant
	corrupted.Params = regexp.MustCompile(`\[.*\]`).ReplaceAllString(corrupted.Params, "[7,7,7,7,7,7,7,7]")
	if fault := checkEntrants(t, e, shape, corrupted)[0]; fault != nil {
		t.Error(fault)
	}

	old := settled(t, e, shape).Decision()
	old.Families["cublaslt"] = "12.0.0"
	db := database(t, old)
	if plan := dispatch(t, open(t, gpu, Options{DB: db, Effort: Quick, OnMiss: Fail}), shape); plan.Source() != Stale {
		t.Errorf("with no timing, it is %s", plan.Source())
	}
	plan := settled(t, open(t, gpu, Options{DB: db, Effort: Quick}), shape)
	multiply(t, plan, 0, 1, 0)
	if plan.Source() != Tuned || len(stored(t, db)) != 2 {
		t.Errorf("it is %s, and %d decisions are stored", plan.Source(), len(stored(t, db)))
	}
}

func TestOnceItsRecordedMissesAreTunedAProgramOnlyHits(t *testing.T) {
	db := tempDB(t)
	file := filepath.Join(t.TempDir(), "misses.csv")
	shapes := []gemm.Shape{
		{M: 5, N: 8, K: 8, Type: gemm.TF32, LDA: 11, LDC: 9, Epilogue: gemm.BiasGELU},
		{M: 4, N: 4, K: 0, Type: gemm.F16, Out: gemm.F32, Batch: 2},
		{M: 2, N: 3, K: 4, Type: gemm.BF16, TransA: true, Batch: 3, StrideB: gemm.Broadcast, StrideC: 7},
	}
	program := func() *Engine {
		e := open(t, host.Open(), Options{DB: db, Effort: Quick, OnMiss: Untimed, MissFile: file})
		for _, i := range []int{0, 1, 2, 2, 2, 1} {
			dispatch(t, e, shapes[i])
		}
		return e
	}
	recorded := func() (items []workload.Item, total int) {
		text, err := os.Open(file)
		ok(t, err)
		read, err := input.Read(text, input.Options{})
		ok(t, errors.Join(err, text.Close()))
		for _, it := range read.Items {
			total += it.Count
		}
		return read.Items, total
	}
	first := program()
	want := []Miss{
		{Shape: shapes[2].Canonical(), Count: 3},
		{Shape: shapes[1].Canonical(), Count: 2},
		{Shape: shapes[0].Canonical(), Count: 1},
	}
	if got := first.Misses(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	items, _ := recorded() // before Close, as if the program had crashed
	tuner := open(t, host.Open(), Options{DB: db, Effort: Quick})
	for _, it := range items {
		settled(t, tuner, it.Shape)
	}
	again := program()
	ok(t, errors.Join(first.Close(), again.Close()))
	if _, total := recorded(); again.Stats() != (Stats{Hits: 6}) || total != 6 {
		t.Errorf("got %+v, with %d misses recorded", again.Stats(), total)
	}
}
