package catalog

import (
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

func TestDenseFP8IsPreloadedOnlyWhereTheGPUHasIt(t *testing.T) {
	for capability, want := range map[sm.Capability]bool{{}: false, {Major: 8, Minor: 6}: false, {Major: 8, Minor: 9}: true, {Major: 9}: true} {
		var kinds []gemm.Shape
		for _, shape := range preloadedShapes(capability) {
			testkit.OK(t, shape.Validate())
			kinds = append(kinds, kindOf(shape))
		}
		for _, kind := range []gemm.Shape{
			{Type: gemm.E4M3, TransB: true, ScaleA: gemm.PerRow, ScaleB: gemm.PerRow},
			{Type: gemm.E4M3, TransB: true, ScaleA: gemm.Block1x128, ScaleB: gemm.Block128x128},
			{Type: gemm.E5M2, TypeB: gemm.E4M3, TransB: true, ScaleA: gemm.PerTensor, ScaleB: gemm.PerTensor},
		} {
			if got := slices.Contains(kinds, kind); got != want {
				t.Errorf("%v preloads %+v: %t", capability, kind, got)
			}
		}
	}
}

// Preload builds a candidate once for each kind, and the SIMT kernel's names are the same with and without groups.
func TestGroupedShapesArePreloadedAsKindsOfTheirOwn(t *testing.T) {
	shapes := preloadedShapes(sm.Capability{Major: 8})
	for _, key := range []string{
		"8x8x8:bf16:nt:groups=2", "8x8x8:f16:nn:groups=8", "8x8x8:f32:tn:groups=128",
		"8x8x8:e4m3:nt:scale_a=1x128:scale_b=128x128:groups=3",
	} {
		shape, err := gemm.Parse(key)
		testkit.OK(t, err)
		first := slices.IndexFunc(shapes, func(s gemm.Shape) bool { return kindOf(s) == kindOf(shape.Canonical()) })
		if first < 0 || shapes[first].Groups == 0 {
			t.Errorf("no grouped shape loads the code for %s", key)
		}
	}
}
