package race

import (
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestAFinalOfAGroupedShapeFitsItsTime(t *testing.T) {
	// A launch takes 25 ms, so a second holds 40 rounds of one launch, or 10 rounds of one for each routing.
	for routings, want := range map[int]int{0: 40, 4: 10} {
		s := simulator{kernels: []fakeKernel{{name: "default", us: 25_000}}}
		s.changeRules = func(r *Rules) { r.Routings, r.MaxRounds, r.FinalTime = routings, 100, time.Second }
		result, err := s.run(1)
		testkit.OK(t, err)
		if got := result.Ranking[0].Samples; got != want {
			t.Errorf("with %d routings, the final has %d rounds, want %d", routings, got, want)
		}
	}
}

func TestARoughSampleOfEachRoutingIsNotTakenAgain(t *testing.T) {
	// Five launches fill a sample, which four routings round down to the four that the rough sample had.
	for routings, want := range map[int]int{0: 1 + screenSamples, 4: screenSamples} {
		s := simulator{kernels: []fakeKernel{{name: "default", us: 100}}}
		s.changeRules = func(r *Rules) { r.Routings = routings }
		result, err := s.run(1)
		testkit.OK(t, err)
		if got := s.totalSamples - result.Ranking[0].Samples; got != want {
			t.Errorf("with %d routings, the screening took %d samples, want %d", routings, got, want)
		}
	}
}
