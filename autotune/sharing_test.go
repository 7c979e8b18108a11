package autotune

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
)

func TestADecisionStoredDuringARaceIsAdoptedIfItIsFresh(t *testing.T) {
	const theirSeconds = 77 // identifies the other process's decision
	for name, test := range map[string]struct {
		effort       string
		force, adopt bool
	}{
		"fresh":  {effort: "normal", adopt: true},
		"stale":  {effort: "quick"},
		"forced": {effort: "normal", force: true},
	} {
		t.Run(name, func(t *testing.T) {
			db := tempDB(t)
			theirs := hostDecision(small, func(d *cache.Decision) {
				d.Families = open(t, host.Open(), Options{}).families.Versions()
				d.Families["observer"] = "1"
				d.Method.Effort = test.effort
				d.Seconds = theirSeconds
			})
			otherRank := observer(func(gemm.Shape) {
				c, err := store.Open(db)
				ok(t, errors.Join(err, c.Put(t.Context(), theirs)))
			})
			e := open(t, host.Open(), Options{DB: db, Force: test.force, Families: []candidates.Family{otherRank}})
			plan := settled(t, e, small)
			all := stored(t, db)
			if len(all) != 1 || all[0].Seconds != plan.Decision().Seconds || (all[0].Seconds == theirSeconds) != test.adopt {
				t.Errorf("it runs %+v, and the file has %+v", plan.Decision(), all)
			}
		})
	}
}

func TestACandidateThatALaterRaceBannedRunsFromNoEarlierDecision(t *testing.T) {
	for name, test := range map[string]struct {
		version string
		laterBy time.Duration
		want    string
	}{
		"later":              {version: "1", laterBy: time.Hour, want: "cpu/axpy"},
		"earlier":            {version: "1", laterBy: -time.Hour, want: "cpu/dot"},
		"of another version": {version: "0", laterBy: time.Hour, want: "cpu/dot"},
	} {
		now := time.Now()
		own := hostDecision(small, func(d *cache.Decision) { d.Date = now })
		other := hostDecision(small, func(d *cache.Decision) {
			d.Date = now.Add(test.laterBy)
			d.Families["cpu"] = test.version
			d.Families["theirs"] = "1"
			d.Entrants = append(d.Entrants[1:], cache.Entrant{Family: "cpu", Name: "dot", Outcome: cache.Wrong})
		})
		if got := dispatch(t, open(t, host.Open(), Options{DB: database(t, own, other)}), small).Winner(); got != test.want {
			t.Errorf("%s: it runs %s, want %s", name, got, test.want)
		}
	}
}

func TestARaceThatCannotStartFallsBackOnWhatWasKnown(t *testing.T) {
	needFineClock(t)
	db := database(t, hostDecision(small, func(d *cache.Decision) {
		d.Method.Effort = "quick"
		d.Entrants[2] = cache.Entrant{Family: "cpu", Name: "gonum", Default: true, Outcome: cache.Wrong}
	}))
	for name, o := range map[string]Options{
		"no memory": {DB: db, MemoryLimit: 4096},
		"no time":   {DB: db, Budget: time.Nanosecond, Families: []candidates.Family{candidate("new")}},
	} {
		plan := dispatch(t, open(t, host.Open(), o), small)
		if plan.Winner() != "cpu/dot" || plan.Source() != Stale || plan.Unsettled() == nil {
			t.Errorf("%s: got %s, %s, %v", name, plan.Winner(), plan.Source(), plan.Unsettled())
		}
	}
}

func TestWhatAnUnfinishedRaceFoundWrongIsNotFallenBackOn(t *testing.T) {
	e := open(t, host.Open(), Options{DB: database(t, hostDecision(small)), Effort: Exhaustive})
	stale := e.resolver.Find(small.Canonical(), false).Own
	e.databases.CopyBans(&stale[0].Decision, hostDecision(small, func(d *cache.Decision) {
		d.Entrants = []cache.Entrant{
			{Family: "cpu", Name: "dot", Outcome: cache.Wrong},
			{Family: "cpu", Name: "axpy", Outcome: cache.Unreached},
		}
	}))
	plan, err := e.resolver.Untimed(small.Canonical(), lookup.Matches{Own: stale})
	ok(t, err)
	if plan.Entrant.FullName() != "cpu/axpy" {
		t.Errorf("it runs %s", plan.Entrant.FullName())
	}
}

func TestAnAliasLendsNoTimesToARace(t *testing.T) {
	const other, impossible = "host/elsewhere/99", 1e-6
	db := database(t, hostDecision(small, func(d *cache.Decision) {
		d.Device = other
		d.Entrants[1], d.Entrants[2] = d.Entrants[2], d.Entrants[1]
		for i := range d.Entrants {
			d.Entrants[i].Micros = impossible
		}
	}))
	e := open(t, host.Open(), Options{DB: db, Families: []candidates.Family{candidate("new")}})
	e.databases.Models = append(e.databases.Models, other)
	d := settled(t, e, small).Decision()
	if slices.ContainsFunc(d.Entrants, func(e cache.Entrant) bool { return e.Micros == impossible }) {
		t.Errorf("got %+v", d.Entrants)
	}
}

func TestAnUntimedPlanIsReplacedByAnotherProcessDecision(t *testing.T) {
	db := tempDB(t)
	e := open(t, host.Open(), Options{DB: db, OnMiss: Untimed})
	before, err := e.DispatchUntimed(small)
	c, openErr := store.Open(db)
	ok(t, errors.Join(err, openErr, c.Put(t.Context(), hostDecision(small))))
	dispatch(t, e, withM(small, 500)) // a miss, which reads the file again
	after, err := e.DispatchUntimed(small)
	ok(t, err)
	if before.Source() != Untuned || after.Source() != Cached {
		t.Errorf("it was %s, and is %s", before.Source(), after.Source())
	}
}

func TestABorrowerWaitsForItsLendersRaceAndNoOther(t *testing.T) {
	first, second, lender, unrelated := withM(small, 13), withM(small, 14), small, withM(small, 1000)
	started := make(chan gemm.Shape)
	finish := make(chan struct{})
	e := open(t, host.Open(), Options{
		DB:     database(t, hostDecision(withM(small, 8))), // an adjacent shape, so that a miss races the bucket's end
		Effort: Quick,
		Families: []candidates.Family{observer(func(shape gemm.Shape) {
			started <- shape
			<-finish
		})},
	})
	dispatchInBackground := func(shape gemm.Shape) <-chan error {
		done := make(chan error, 1)
		go func() {
			_, err := e.Dispatch(shape)
			done <- err
		}()
		return done
	}

	firstDone := dispatchInBackground(first)
	if raced := <-started; raced != lender.Canonical() {
		t.Errorf("%v is raced, want %v", raced, lender)
	}
	unrelatedDone := dispatchInBackground(unrelated)
	time.Sleep(20 * time.Millisecond) // so that the unrelated race is next in the device's queue
	secondDone := dispatchInBackground(second)
	time.Sleep(20 * time.Millisecond)

	finish <- struct{}{}
	<-started // the unrelated race, which now holds the device
	select {
	case err := <-secondDone:
		ok(t, err)
	case <-time.After(time.Minute):
		t.Error("the borrower is waiting for the unrelated race")
	}
	close(finish)
	ok(t, errors.Join(<-firstDone, <-unrelatedDone))
}
