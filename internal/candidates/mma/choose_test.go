package mma

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/routing"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

// a100 has no fatbin, so a test that uses it also shows that nothing was loaded.
var a100 = provider{multiprocessors: 108}

func parse(t *testing.T, key string) gemm.Shape {
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

func TestOnlyGroupedShapesWithAlignedInputsAreOffered(t *testing.T) {
	for key, reason := range map[string]string{
		"9x21x64:nt:groups=3":               "", // only C is contiguous along N
		"64x64x37:tn:groups=3":              "", // nothing is contiguous along K
		"9x64x48:e4m3:nt:groups=3":          "",
		"64x64x64:nt":                       "grouped shapes",
		"9x64x64:e4m3:nn:groups=3":          "FP8 only in the layout nt",
		"9x21x64:nn:groups=3":               "multiples of 16 bytes",
		"37x64x64:tn:groups=3":              "multiples of 16 bytes",
		"9x64x40:e4m3:nt:groups=3":          "multiples of 16 bytes",
		"9x64x60:nt:lda=64:ldb=64:groups=3": "multiples of 16 bytes",
		"9x64x64:nt:lda=68:groups=3":        "multiples of 16 bytes",
		"9x64x64:nt:stride_b=4100:groups=3": "multiples of 16 bytes",
		"9x64x0:nt:groups=3":                "out of range",
		"9x64x2147483648:nt:groups=3":       "out of range",
		"16777216x1048576x8:nt:groups=3":    "out of range", // too many blocks
	} {
		offers, err := a100.offer(parse(t, key))
		testkit.OK(t, err)
		if got := offers[0].Declined; !strings.Contains(got, reason) || (got == "") != (reason == "") {
			t.Errorf("%s is declined with %q, want %q", key, got, reason)
		}
	}
}

func TestTheDefaultTileGrowsWithAGroupsRows(t *testing.T) {
	for key, rows := range map[string]int{
		"8x1536x2048:nt:groups=128":         16,
		"1024x2048x768:e4m3:nt:groups=128":  16,
		"2x4096x14336:nn:groups=8":          16,
		"5120x1536x2048:nt:groups=128":      64,
		"65536x1536x2048:nt:groups=128":     128,
		"16384x4096x14336:e4m3:nt:groups=8": 128,
		"1536x2048x65536:tn:groups=128":     128,
	} {
		if got := ranked(parse(t, key), a100.multiprocessors)[0]; got.rows != rows {
			t.Errorf("%s starts with %v, want %d rows", key, got.tile, rows)
		}
	}
}

func TestTheEstimateOfTilesIsNearThatOfTypicalRoutings(t *testing.T) {
	const tolerance = 0.3
	for _, rows := range []int{1, 8, 128, 1024, 8192, 65536} {
		shape := gemm.Shape{M: rows, Groups: 128}
		for _, tile := range tiles {
			counted := 0
			for _, size := range routing.Typical(shape)[0].Sizes() {
				counted += (size + tile.rows - 1) / tile.rows
			}
			if ratio := float64(tile.likelyRowTiles(shape)) / float64(counted); ratio < 1-tolerance || ratio > 1+tolerance {
				t.Errorf("%d rows take %d tiles of %v, and the estimate is %d", rows, counted, tile, tile.likelyRowTiles(shape))
			}
		}
	}
}

func TestACandidateIsNotBuiltForAShapeThatItCannotRun(t *testing.T) {
	for key, name := range map[string]string{
		"64x64x64:tn:groups=3": "16x64", "64x64x64:e4m3:nt:groups=3": "128x256", "64x64x60:nt:groups=3": "16x64", "64x64x64:nt": "16x64",
	} {
		_, err := a100.build(parse(t, key), candidates.Candidate{Name: name})
		testkit.Is(t, err, candidates.ErrUnsupported, name)
	}
}

func TestEveryKernelHasItsOwnNameAndFitsTheSmallestSharedMemory(t *testing.T) {
	limit := sm.Capability{Major: 8, Minor: 6}.SharedBytes()
	var names []string
	for _, k := range allInstances() {
		if slices.Contains(names, k.fullName()) || k.sharedBytes() > limit {
			t.Errorf("%s is listed twice, or its %d bytes are over %d", k.fullName(), k.sharedBytes(), limit)
		}
		names = append(names, k.fullName())
	}
}
