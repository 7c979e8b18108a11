package simt

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

var a100 = provider{gpu: cuda.Properties{Multiprocessors: 108, ClockKHz: 1_410_000}}

func parse(t *testing.T, key string) gemm.Shape {
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

func TestTheSmallTileIsFirstIfGroupsHaveFewRows(t *testing.T) {
	for key, want := range map[string]tile{
		"1024x2048x768:nt":             largeTile,
		"1024x2048x768:nt:groups=128":  smallTile,
		"65536x2048x768:nt:groups=128": largeTile,
		"1024x2048x768:tn:groups=128":  largeTile,
	} {
		offers, err := a100.offer(parse(t, key))
		testkit.OK(t, err)
		if offers[0].Name != want.String() {
			t.Errorf("%s starts with %s, want %v", key, offers[0].Name, want)
		}
	}
}

// A bound that counted every block of the grid could keep the fastest kernel out of a race.
func TestTheLowerBoundHoldsWhenOneGroupHasEveryRow(t *testing.T) {
	for _, key := range []string{"1024x2048x768:nt", "1024x2048x768:tn"} {
		dense, grouped := a100.candidate(parse(t, key), largeTile), a100.candidate(parse(t, key+":groups=128"), largeTile)
		if grouped.AtLeast == 0 || grouped.AtLeast > dense.AtLeast {
			t.Errorf("%s takes at least %v, but %v with groups", key, dense.AtLeast, grouped.AtLeast)
		}
	}
}

func TestAnEditOfOneFatbinLeavesTheOthersDecisionsFresh(t *testing.T) {
	target := family.Target{Capability: sm.Capability{Major: 8}}
	present, err := version(target)
	testkit.OK(t, err)
	dense, grouped, _ := strings.Cut(present, "+")
	for earlier, want := range map[string][2]bool{
		present: {true, true}, dense: {true, false}, dense + "+edited": {true, false}, "edited+" + grouped: {false, true},
	} {
		got := [2]bool{unchanged(target, parse(t, "8x8x8"), earlier), unchanged(target, parse(t, "8x8x8:groups=2"), earlier)}
		if got != want {
			t.Errorf("since %s, the dense and the grouped kernels are unchanged: %v, want %v", earlier, got, want)
		}
	}
}

func TestThePackHasEveryKernelWithinTheOldestGPUsSharedMemory(t *testing.T) {
	for _, fatbin := range []string{denseFatbin, groupedFatbin} {
		file, err := kernels.Describe(fatbin)
		testkit.OK(t, err)
		for _, input := range Spec.Accepts.Types {
			for _, tile := range tiles {
				resources, found := file.Kernels[tile.symbol(fatbin, input)]
				if !found || !resources.Fits(sm.Capability{Major: 5}.SharedBytes()) {
					t.Errorf("%s is missing, or its %d bytes do not fit", tile.symbol(fatbin, input), resources.SmemBytes)
				}
			}
		}
	}
}
