package hopper

import (
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

func TestOnlyAnUnalignedAInTheLayoutNNIsInterleaved(t *testing.T) {
	for key, wantMatrices := range map[string]int{
		"16384x768x50257:bf16:nn":     64,
		"2048x768x50257:bf16:nn":      16,
		"8x136x65:f16:nn:lda=70":      8,
		"2048x768x50256:bf16:nn":      1,
		"2047x768x50257:bf16:nn":      1,
		"2048x768x50257:bf16:nt":      1,
		"2048x768x50257:f32:nn":       1,
		"2048x768x257:f16:nn:batch=3": 3,
	} {
		shape := parse(t, key)
		got := interleave(shape)
		if got.Batch != wantMatrices || isInterleaved(got) != (wantMatrices >= leastInterleaved) {
			t.Errorf("%s becomes %v, want %d matrices", key, got, wantMatrices)
		}
		// The last row of the last matrix must be the last row of the original, in A and in C.
		for _, pair := range [][2]gemm.Layout{{shape.A(), got.A()}, {shape.C(), got.C()}} {
			lastRow := func(l gemm.Layout) int { return (l.Batch-1)*l.Stride + (l.Rows-1)*l.LD }
			if lastRow(pair[0]) != lastRow(pair[1]) {
				t.Errorf("%s: %+v does not end where %+v does", key, pair[1], pair[0])
			}
		}
	}
}

func TestAnInterleavedShapeHasTallUnsplitTilesAndIsNoReference(t *testing.T) {
	shape := parse(t, "16x64x9001:bf16:nn")
	choices := rankedChoices(shape, h100SMs)
	if len(choices) == 0 {
		t.Fatal("the shape has no choice")
	}
	for _, c := range choices {
		if c.splits != 1 || c.tile.tokens != interleavedTokens {
			t.Errorf("the form does not allow %v", c)
		}
	}
	if order := referenceOrder(family.Target{}, shape, nil); order != "" {
		t.Errorf("the shape has the reference order %q", order)
	}
}
