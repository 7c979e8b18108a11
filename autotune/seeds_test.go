package autotune

import (
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device/host"
	"github.com/gemmtune/gemmtune/gemm"
)

func TestTheWinnersOfSimilarShapesRaceRightAfterTheDefault(t *testing.T) {
	e := open(t, host.Open(), Options{})
	shape := small.Canonical()
	order := func() (names []string) {
		for _, entrant := range e.seeded(shape, e.entrants(shape)) {
			names = append(names, entrant.Name)
		}
		return names
	}
	store := func(s gemm.Shape, winner, version string) {
		d := e.decision(s.Canonical(), []cache.Entrant{{Family: "cpu", Name: winner, Samples: 1, Micros: 1}}, time.Now())
		d.Families["cpu"] += version
		ok(t, e.cache.Put(t.Context(), d))
	}
	plain := order()
	store(withM(small, 1000), "far", "")
	store(withM(small, 17), "old", "-old")
	if got := order(); !slices.Equal(got, plain) {
		t.Errorf("a far or stale winner made the order %v", got)
	}
	store(withM(small, 17), plain[2], "")
	store(withM(small, 32), "searched", "")
	if got, want := order(), []string{plain[0], plain[2], "searched", plain[1]}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	multiply(t, dispatch(t, e, shape), 0, 1, 0)
}
