package skinny

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func parse(t *testing.T, key string) gemm.Shape {
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

func TestAShapeThatIsLeftOutIsToldWhy(t *testing.T) {
	for key, want := range map[string]string{
		"33x33x64:nt": "up to 32", "1x64x64:nn": "layout nt", "1x64x60:nt:lda=64:ldb=64": "16 bytes", "1x64x0:nt": "out of range",
	} {
		if s := parse(t, key); !strings.Contains(whyUnsupported(s), want) || (gpu{132, true}).choices(s) != nil {
			t.Errorf("%s: got %q", key, whyUnsupported(s))
		}
	}
}

func TestEveryChoiceHoldsTheShortSideAndFitsABlock(t *testing.T) {
	for _, key := range []string{"1x1x8:nt", "9x50257x768:nt", "32x4096x14336:f16:nt", "65536x10x784:nt:out=f32"} {
		for _, pdl := range []bool{false, true} {
			s := parse(t, key)
			all := gpu{132, pdl}.choices(s)
			if len(all) == 0 || slices.ContainsFunc(all, func(c choice) bool { return c.pdl }) != pdl {
				t.Errorf("%s, with PDL %t: got %v", key, pdl, all)
			}
			for _, c := range all {
				if c.tile.tokens < min(s.M, s.N) || c.sharedBytes() > maxSharedBytes || c.warps < 1 || c.warps > 16 {
					t.Errorf("%s: got %v", key, c)
				}
			}
		}
	}
}

func TestTheFirstOfferFillsTheGPUInOneWave(t *testing.T) {
	for key, want := range map[string]string{"1x4096x4096:nt": "8x32_w16", "16x6144x4096:nt": "16x48_w16", "1x768x3072:nt": "8x8_w16", "1x2304x768:nt": "8x24_w12"} {
		if got := (gpu{132, true}).offers(parse(t, key))[0]; got.String() != want {
			t.Errorf("%s: got %v, want %s", key, got, want)
		}
	}
}

func TestASearchCanReachEveryChoiceAndNoOther(t *testing.T) {
	for _, key := range []string{"1x1x8:nt", "9x50257x768:nt", "32x4096x14336:nt"} {
		s, g := parse(t, key), gpu{108, true}
		all, reached := g.choices(s), g.offers(s)
		for i := 0; i < len(reached); i++ {
			if !slices.Contains(all, reached[i]) {
				t.Fatalf("%s: %v cannot be built", key, reached[i])
			}
			next := append(g.neighbours(s, reached[i]), g.overlapped(reached[i])...)
			reached = append(reached, slices.DeleteFunc(next, func(c choice) bool { return slices.Contains(reached, c) })...)
		}
		if len(reached) != len(all) {
			t.Errorf("%s: reached %v of %v", key, reached, all)
		}
	}
}
