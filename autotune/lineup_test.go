package autotune

import (
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
)

func wonBy(name string) func(*cache.Decision) {
	return func(d *cache.Decision) { d.Entrants[0].Name = name }
}

func TestTheWinnersOfSimilarShapesRaceRightAfterTheDefault(t *testing.T) {
	db := database(t,
		hostDecision(withM(small, 1000), wonBy("far")),
		hostDecision(withM(small, 17)),
		hostDecision(withM(small, 32), wonBy("searched")),
	)
	e := open(t, host.Open(), Options{DB: db, NoBorrow: true})
	var got []string
	plan, err := e.DispatchSupervised(t.Context(), small, Supervision{Running: func(candidate string) {
		if candidate != "" && !slices.Contains(got, candidate) {
			got = append(got, candidate)
		}
	}})
	ok(t, err)
	if want := []string{"cpu/gonum", "cpu/dot", "cpu/searched", "cpu/axpy"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	multiply(t, plan, 0, 1, 0)
}

func TestANewFamilyRacesOnlyTheBestOfTheOldEntrants(t *testing.T) {
	right := correct(t, host.Open(), small)
	old := hostDecision(small, func(d *cache.Decision) {
		d.Families["old"] = "1"
		d.Entrants = append(d.Entrants, cache.Entrant{Family: "old", Outcome: cache.Screened, Micros: 77, Samples: 3})
	})
	built := false
	e := open(t, host.Open(), Options{DB: database(t, old), Families: []candidates.Family{
		candidates.Single("old", "1", func(shape gemm.Shape) (candidates.Kernel, error) {
			built = true
			return candidate("old", right).Build(shape, candidates.Candidate{})
		}),
		candidate("new", right), observer(func(gemm.Shape) {}),
	}})
	d := settled(t, e, small).Decision()
	if built || entrant(t, d, "old") != old.Entrants[3] {
		t.Errorf("the old loser was built (%t), or lost its record, in %+v", built, d.Entrants)
	}
	if !entrant(t, d, "new").Timed() || !entrant(t, d, "cpu/dot").Timed() {
		t.Errorf("the new family or the old winner was not timed, in %+v", d.Entrants)
	}
	if d.Default().Name != "gonum" || len(d.Entrants) != 6 || d.Entrants[5].Timed() {
		t.Errorf("want gonum as the default, and six entrants with an untimed one last, in %+v", d.Entrants)
	}
	if all := stored(t, e.databases.Writable.Path()); len(all) != 2 {
		t.Errorf("the old decision must stay for the programs that have not changed: %+v", all)
	}
}
