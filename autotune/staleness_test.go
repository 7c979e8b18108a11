package autotune

import (
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
)

// onlyForM returns a caller's family that supports the shapes with one M. It counts the kernels that it holds.
func onlyForM(m int, version string, unreleased *int) candidates.Family {
	return candidates.Single("mine", version, func(shape gemm.Shape) (candidates.Kernel, error) {
		if shape.M != m {
			return candidates.Kernel{}, candidates.ErrUnsupported
		}
		*unreleased++
		kernel := failing(nil)
		kernel.Close = func() error {
			*unreleased--
			return nil
		}
		return kernel, nil
	})
}

func TestANewOrChangedFamilyMakesStaleOnlyTheShapesThatItSupports(t *testing.T) {
	for name, before := range map[string]func(*cache.Decision){
		"new":     func(*cache.Decision) {},
		"changed": func(d *cache.Decision) { d.Families["mine"] = "1" },
	} {
		db := database(t, hostDecision(withM(small, 1), before), hostDecision(withM(small, 2), before))
		unreleased := 0
		e := open(t, host.Open(), Options{DB: db, OnMiss: Fail, Families: []candidates.Family{onlyForM(1, "2", &unreleased)}})
		supported := dispatch(t, e, withM(small, 1)).Source()
		unsupported := dispatch(t, e, withM(small, 2)).Source()
		if supported != Stale || unsupported != Cached || unreleased != 0 {
			t.Errorf("with a %s family, its shape is %s and another is %s, and %d kernels leaked",
				name, supported, unsupported, unreleased)
		}
	}
}

func TestAFamilyThatWonAndHasDroppedTheShapeMakesItStale(t *testing.T) {
	db := database(t, hostDecision(small, func(d *cache.Decision) {
		d.Families["mine"] = "1"
		d.Entrants[0].Family = "mine"
		d.Entrants[0].Name = ""
	}))
	e := open(t, host.Open(), Options{DB: db, OnMiss: Fail, Families: []candidates.Family{onlyForM(1, "2", new(int))}})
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
	e := open(t, host.Open(), Options{DB: db, OnMiss: Fail, Families: []candidates.Family{onlyForM(1, "1", new(int))}})
	if plan := dispatch(t, e, small); plan.Source() != Cached || plan.Winner() != "cpu/dot" {
		t.Errorf("got %s from %s", plan.Winner(), plan.Source())
	}
}

func TestAnExcludedFamilyIsNotBuiltToLearnWhatItSupports(t *testing.T) {
	mine := observer(func(gemm.Shape) { t.Error("it was built") })
	options := Options{
		DB:       database(t, hostDecision(small)),
		OnMiss:   Fail,
		Families: []candidates.Family{mine},
		Exclude:  []string{mine.Name()},
	}
	if plan := dispatch(t, open(t, host.Open(), options), small); plan.Winner() != "cpu/dot" {
		t.Errorf("got %s", plan.Winner())
	}
}
