package autotune

import (
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
)

// forOneM is a caller's family that offers a candidate only for the shapes with one M.
type forOneM struct {
	m       int
	version string
}

func onlyForM(m int, version string) candidates.Family { return forOneM{m, version} }

func (forOneM) Name() string      { return "mine" }
func (f forOneM) Version() string { return f.version }

func (f forOneM) Offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	switch {
	case shape.M == f.m:
		return []candidates.Candidate{{}}, nil
	case shape.M%2 == 0:
		return []candidates.Candidate{{Declined: "it is for another M"}}, nil
	default:
		return nil, nil
	}
}

func (forOneM) Build(gemm.Shape, candidates.Candidate) (candidates.Kernel, error) {
	return failing(nil), nil
}

func TestANewOrChangedFamilyMakesStaleOnlyTheShapesThatItSupports(t *testing.T) {
	for name, before := range map[string]func(*cache.Decision){
		"new":     func(*cache.Decision) {},
		"changed": func(d *cache.Decision) { d.Families["mine"] = "1" },
	} {
		for m, want := range map[int]Source{1: Stale, 2: Cached, 3: Cached} {
			db := database(t, hostDecision(withM(small, m), before))
			e := open(t, host.Open(), Options{DB: db, OnMiss: Fail, Families: []candidates.Family{onlyForM(1, "2")}})
			if got := dispatch(t, e, withM(small, m)).Source(); got != want {
				t.Errorf("with a %s family for M=1, M=%d is %s, want %s", name, m, got, want)
			}
		}
	}
}

func TestAFamilyThatWonAndHasDroppedTheShapeMakesItStale(t *testing.T) {
	db := database(t, hostDecision(small, func(d *cache.Decision) {
		d.Families["mine"] = "1"
		d.Entrants[0].Family = "mine"
		d.Entrants[0].Name = ""
	}))
	e := open(t, host.Open(), Options{DB: db, OnMiss: Fail, Families: []candidates.Family{onlyForM(1, "2")}})
	if plan := dispatch(t, e, small); plan.Source() != Stale || plan.Winner() != "cpu/axpy" {
		t.Errorf("got %s from %s", plan.Winner(), plan.Source())
	}
}

func TestAFamilyForOtherShapesDoesNotChangeWhichDecisionAProgramUses(t *testing.T) {
	anotherPrograms := hostDecision(small, wonBy("axpy"), func(d *cache.Decision) {
		d.Families["theirs"] = "1"
		d.Date = d.Date.AddDate(1, 0, 0)
	})
	db := database(t, hostDecision(small), anotherPrograms)
	e := open(t, host.Open(), Options{DB: db, OnMiss: Fail, Families: []candidates.Family{onlyForM(1, "1")}})
	if plan := dispatch(t, e, small); plan.Source() != Cached || plan.Winner() != "cpu/dot" {
		t.Errorf("got %s from %s", plan.Winner(), plan.Source())
	}
}

func TestACallersKernelIsNotBuiltToLearnWhetherADecisionIsStale(t *testing.T) {
	mine := observer(func(gemm.Shape) { t.Error("it was built") })
	e := open(t, host.Open(), Options{DB: database(t, hostDecision(small)), OnMiss: Fail, Families: []candidates.Family{mine}})
	if plan := dispatch(t, e, small); plan.Source() != Stale || plan.Winner() != "cpu/dot" {
		t.Errorf("got %s from %s", plan.Winner(), plan.Source())
	}
}
