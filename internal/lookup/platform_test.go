package lookup

import (
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

func TestDecisionsCrossBetweenPlatformsWithAndWithoutTheLibrary(t *testing.T) {
	onHopper := func(noLibraries bool) Requirements {
		families, err := registry.Describe(family.Target{Capability: sm.Capability{Major: 9}, NoLibraries: noLibraries}, nil)
		testkit.OK(t, err)
		return Requirements{Families: families, Effort: "normal", Excludes: func(cache.Entrant) bool { return false }}
	}
	linux, windows := onHopper(false), onHopper(true)

	const inLibrary, inFatbin = "sm90_bf16_nn_pingpong_64x128x64_pdl", "sm90_f32_nn_simt_128x128x8_w32x64_s4_split2"
	for _, test := range []struct {
		name, shape, winner string
		raced, run          Requirements
		fresh               bool
		runnable            int
	}{
		{"the runner-up stands in for the library", "512x512x512:bf16:nn", inLibrary, linux, windows, true, 1},
		{"the library serves where it loads", "512x512x512:bf16:nn", inLibrary, linux, linux, true, 2},
		{"the library did not race", "512x512x512:bf16:nn", "", windows, linux, false, 1},
		{"FP32 needs no library", "512x512x512:f32:nn", inFatbin, linux, windows, true, 2},
		{"the library has no FP32", "512x512x512:f32:nn", inFatbin, windows, linux, true, 2},
	} {
		d := cache.Decision{Families: test.raced.Families.Versions(), Method: cache.Method{Effort: "normal"}}
		d.Shape = parse(t, test.shape)
		if test.winner != "" {
			d.Entrants = []cache.Entrant{{Family: "cutlass", Name: test.winner, Samples: 1, Micros: 1}}
		}
		d.Entrants = append(d.Entrants, cache.Entrant{Family: "simt", Name: "32x32", Samples: 1, Micros: 2})

		if staleness, runnable := test.run.Staleness(d), test.run.Runnable(d); (staleness == "") != test.fresh || len(runnable) != test.runnable {
			t.Errorf("%s: the staleness is %q, and %v can run", test.name, staleness, runnable)
		}
	}
}
