package skinny

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var h100 = gpu{multiprocessors: 132, pdl: true}

func parseShape(t *testing.T, key string) gemm.Shape {
	t.Helper()
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

func TestAnUnsupportedShapeHasAReasonAndNoChoices(t *testing.T) {
	for key, want := range map[string]string{
		"33x33x64:nt":              "up to 32",
		"1x64x64:nn":               "layout nt",
		"1x64x60:nt:lda=64:ldb=64": "16 bytes",
		"1x64x0:nt":                "out of range",
	} {
		shape := parseShape(t, key)
		if reason := whyUnsupported(shape); !strings.Contains(reason, want) {
			t.Errorf("%s: the reason is %q, want it to contain %q", key, reason, want)
		}
		if choices := h100.choices(shape); choices != nil {
			t.Errorf("%s: got the choices %v, want none", key, choices)
		}
	}
}

func TestEveryChoiceHoldsTheShortSideAndFitsABlock(t *testing.T) {
	for _, key := range []string{"1x1x8:nt", "9x50257x768:nt", "32x4096x14336:f16:nt", "65536x10x784:nt:out=f32"} {
		shape := parseShape(t, key)
		for _, pdl := range []bool{false, true} {
			all := gpu{multiprocessors: 132, pdl: pdl}.choices(shape)
			someUsePDL := slices.ContainsFunc(all, func(c choice) bool { return c.pdl })
			if len(all) == 0 || someUsePDL != pdl {
				t.Errorf("%s, with PDL %t: got %v", key, pdl, all)
			}

			for _, c := range all {
				holdsShortSide := c.tile.tokens >= min(shape.M, shape.N)
				fitsBlock := c.sharedBytes() <= maxSharedBytes && c.warps >= 1 && c.warps <= 16
				if !holdsShortSide || !fitsBlock {
					t.Errorf("%s: got %v", key, c)
				}
			}
		}
	}
}

func TestTheFirstOfferFillsTheGPUInOneWave(t *testing.T) {
	for key, want := range map[string]string{
		"1x4096x4096:nt":  "8x32_w16",
		"16x6144x4096:nt": "16x48_w16",
		"1x768x3072:nt":   "8x8_w16",
		"1x2304x768:nt":   "8x24_w12",
	} {
		if got := h100.offers(parseShape(t, key))[0]; got.String() != want {
			t.Errorf("%s: got %v, want %s", key, got, want)
		}
	}
}

func TestASearchCanReachEveryChoiceAndNoOther(t *testing.T) {
	g := gpu{multiprocessors: 108, pdl: true}
	for _, key := range []string{"1x1x8:nt", "9x50257x768:nt", "32x4096x14336:nt"} {
		shape := parseShape(t, key)
		all := g.choices(shape)

		// This is a breadth-first search from the offers, so reached grows during the loop.
		reached := g.offers(shape)
		for i := 0; i < len(reached); i++ {
			c := reached[i]
			if !slices.Contains(all, c) {
				t.Fatalf("%s: %v cannot be built", key, c)
			}
			next := append(g.neighbours(shape, c), g.withPDL(c)...)
			next = slices.DeleteFunc(next, func(other choice) bool { return slices.Contains(reached, other) })
			reached = append(reached, next...)
		}
		if len(reached) != len(all) {
			t.Errorf("%s: reached %v of %v", key, reached, all)
		}
	}
}
