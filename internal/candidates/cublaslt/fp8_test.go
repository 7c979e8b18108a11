package cublaslt

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

const (
	rowScales   = ":scale_a=row:scale_b=row"
	blockScales = ":scale_a=1x128:scale_b=128x128"
)

func TestAnFP8ShapeIsDeclinedUnlessTheLibraryReadsItExactly(t *testing.T) {
	ada, b200, rtx5090 := gpuOf(8, 9), gpuOf(10, 0), gpuOf(12, 0)
	for _, test := range []struct {
		version lt.Version
		gpu     cuda.Properties
		shape   string
		reason  string // part of the reason, or "" if the heuristic is asked
	}{
		{13_01_00, gpuOf(8, 6), "16x64x512:e4m3:nt", "no native FP8"},
		{12_01_00, ada, "16x64x512:e4m3:nt", "12.1.3 or later"},
		{12_01_03, ada, "16x64x512:e4m3:nt", ""},
		{12_00_00, h100, "1x64x512:e4m3:nt:epilogue=bias_relu", ""},

		{13_01_00, h100, "16x64x512:e5m2:nt", "e5m2 by e5m2"},
		{13_01_00, h100, "16x64x512:e5m2:nt:type_b=e4m3", ""},
		{13_01_00, h100, "16x64x512:e4m3:nt:type_b=e5m2:out=f16:epilogue=bias", ""},
		{13_01_00, h100, "16x64x512:e4m3:nt:out=f32", ""},
		{13_01_00, h100, "16x64x512:e4m3:nt:out=f32:epilogue=bias", "reads the bias as bf16"},

		{13_01_00, h100, "16x64x512:e4m3:nn", "layout nt"},
		{13_01_00, ada, "16x64x512:e4m3:tt", "layout nt"},
		{13_01_00, rtx5090, "16x64x512:e4m3:tn", "layout nt"},
		{13_01_00, b200, "16x64x512:e4m3:tn", ""},
		{13_01_00, b200, "8x64x512:e4m3:tn:lda=16", "rows of A"},

		{13_01_00, h100, "16x64x520:e4m3:nt:lda=528:ldb=528", "rows of A"},
		{13_01_00, h100, "16x64x512:e4m3:nt:ldb=520", "rows of B"},
		{13_01_00, h100, "16x60x512:e4m3:nt:ldc=64", "rows of C"},
		{13_01_00, h100, "3x60x512:e4m3:nt:out=f32", ""},
		{13_01_00, h100, "16x64x512:e4m3:nt:batch=2:stride_a=8200", "rows of A"},
		{13_01_00, h100, "16x64x512:e4m3:nt:batch=2:stride_b=broadcast", ""},

		{13_01_00, h100, "16x64x512:e4m3:nt:scale_b=row", "does not combine tensor scales of A with row"},
		{13_01_00, h100, "16x64x512:e4m3:nt:scale_a=row", "does not combine"},
		{13_01_00, h100, "16x64x512:e4m3:nt:scale_a=1x128:scale_b=row", "does not combine"},
		{13_01_00, h100, "16x64x512:e4m3:nt:scale_a=row:scale_b=128x128", "does not combine"},

		{12_09_00, h100, "33x64x144:e4m3:nt:epilogue=bias" + rowScales, ""},
		{12_08_05, h100, "16x64x512:e4m3:nt" + rowScales, "12.9.0 or later"},
		{13_01_00, ada, "16x64x512:e4m3:nt" + rowScales, "only on compute capability 9.0"},
		{13_01_00, b200, "16x64x512:e4m3:nt" + blockScales, "only on compute capability 9.0"},
		{13_01_00, h100, "16x64x512:e4m3:nt:batch=2" + rowScales, "of a batch"},
		{13_01_00, h100, "16x64x512:e4m3:nt:epilogue=gelu" + blockScales, "activation"},

		{13_01_00, h100, "4x136x400:e4m3:nt" + blockScales, ""}, // the last blocks of N and K are partial
		{13_01_00, h100, "6x256x512:e4m3:nt" + blockScales, "M to be a multiple of 4"},
		{13_01_00, h100, "4x256x528:e4m3:nt" + blockScales, "rows of 8, and they are packed in rows of 5"},
		{13_01_00, h100, "4x128x128:e4m3:nt" + blockScales, "rows of 4"}, // it could read past the only row
	} {
		shape := parse(t, test.shape)
		asked := false
		p := provider{version: test.version, gpu: test.gpu, heuristic: new(fakeLibrary).heuristic()}
		p.heuristic.ask = func(gemm.Shape, lt.Reduction) ([]params, error) {
			asked = true
			return nil, nil
		}
		offers, err := p.offer(shape)
		testkit.OK(t, err)
		supported := supports(family.Target{Capability: test.gpu.Capability, FamilyVersion: test.version.String()}, shape)
		if want := test.reason == ""; asked != want || supported != want {
			t.Errorf("%s on %v: the heuristic is asked: %t; it is supported: %t", test.shape, test.gpu.Capability, asked, supported)
		}
		if test.reason == "" {
			continue
		}

		if len(offers) != 1 || !strings.Contains(offers[0].Declined, test.reason) {
			t.Errorf("%s on %v: got %+v, want the reason %q", test.shape, test.gpu.Capability, offers, test.reason)
		}
		// A database may hold any candidate for any shape.
		_, err = p.build(shape, algorithm{}.candidate())
		testkit.Is(t, err, candidates.ErrUnsupported, test.reason)
		_, err = p.buildFirstChoice(shape)
		testkit.Is(t, err, candidates.ErrUnsupported)
	}
}

func TestARepairOfBlockScalesKeepsTheLibrarysSplitsOrHasNone(t *testing.T) {
	for key, want := range map[string][]int{
		"16x256x8192:e4m3:nt" + blockScales:    {8, 1},
		"1024x2048x8192:e4m3:nt" + blockScales: {1}, // only four splits fit in the workspace
		"1024x2048x8192:e4m3:nt":               {4, 1},
	} {
		var got []int
		for _, p := range selectorFor(h100, parse(t, key)).repairs(inPlace(hopper(tile128x128, lt.Cluster2x1), 8)) {
			got = append(got, splitsOf(p.Config))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got the splits %v, want %v", key, got, want)
		}
	}
}

func TestFP8IsSplitAndMulticastByItsBytes(t *testing.T) {
	choices := lt.Choices{Tiles: []uint32{tile64x64}, SplitsK: true}
	for key, want := range map[string]int{"64x64x8192:bf16:nt": 16, "64x64x8192:e4m3:nt": 8} {
		if got := tilings(parse(t, key), choices, h100.Multiprocessors)[0].splits; got != want {
			t.Errorf("%s: got %d splits, want %d", key, got, want)
		}
	}
	for key, want := range map[string]bool{"2048x4096x4096:bf16:nt": true, "2048x4096x4096:e4m3:nt": false, "4096x4096x4096:e4m3:nt": true} {
		if got := needsMulticast(parse(t, key)); got != want {
			t.Errorf("%s needs multicast: %t", key, got)
		}
	}
}
