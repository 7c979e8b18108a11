package cublaslt

import (
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/sm"
)

func TestBeforeAmpereBF16IsLeftToTheSIMTKernel(t *testing.T) {
	offers, err := provider{gpu: cuda.Properties{Capability: sm.Capability{Major: 7, Minor: 5}}}.offer(gemm.Shape{M: 8, N: 8, K: 8, Type: gemm.BF16})
	if err != nil || len(offers) != 1 || offers[0].Declined != "compute capability 7.5 has no native BF16" {
		t.Errorf("got %+v, %v", offers, err)
	}
}

func TestTheModelPrefersWholeWavesAndSplitsOnlyAnIdleGPU(t *testing.T) {
	const small, square, wide, unknown = 15, 20, 24, 9999 // 64×64, 128×128, and 128×256 along M and N
	choices := lt.Choices{Tiles: []uint32{unknown, small, square, wide}, SplitsK: true}
	for shape, want := range map[gemm.Shape]tiling{
		{M: 1280, N: 1280, K: 512}: {tile: square, splits: 1},
		{M: 640, N: 640, K: 512}:   {tile: small, splits: 1},
		{M: 640, N: 256, K: 65536}: {tile: square, splits: 10},
	} {
		shape.Batch = 1
		if got := tilings(shape, choices, 100)[0]; got.tile != want.tile || got.splits != want.splits {
			t.Errorf("%+v: got %+v", shape, got)
		}
	}
}

// The first two were seen to give wrong results, though the library had accepted them.
func TestASplitThatLeavesPartOfKOverIsRefused(t *testing.T) {
	for _, test := range []struct {
		k, splits int
		refused   bool
	}{{16392, 32, true}, {3969, 2, true}, {4096, 2, false}, {16384, 3, false}, {3969, 1, false}, {3969, 0, false}} {
		config := lt.Config{SplitK: int32(test.splits), Reduction: lt.ReduceComputeType}
		if reason := (provider{}).flaw(gemm.Shape{M: 8, N: 8, K: test.k, Type: gemm.BF16}, config); (reason != "") != test.refused {
			t.Errorf("%+v: got %q", test, reason)
		}
	}
}

func TestHoppersClustersOfOverTwoBlocksAreRefused(t *testing.T) {
	const c4x1, c2x2, c4x2, c1x4, c2x4 = 4, 6, 7, 8, 9
	for cluster, flawed := range map[uint16]bool{
		0: false, lt.Cluster1x1: false, lt.Cluster2x1: false, lt.Cluster1x2: false, c4x1: true, c2x2: true, c4x2: true, c1x4: true, c2x4: true,
	} {
		for _, major := range []int{9, 10} {
			f := provider{gpu: cuda.Properties{Capability: sm.Capability{Major: major}}}
			if reason := f.flaw(gemm.Shape{M: 8, N: 8, K: 8, Type: gemm.BF16}, lt.Config{Cluster: cluster}); (reason != "") != (flawed && major == 9) {
				t.Errorf("cluster %d on %d.0: got %q", cluster, major, reason)
			}
		}
	}
}

func TestShrunkAlgorithmsComeLastExceptAThinShapesFirstChoice(t *testing.T) {
	for _, c := range []struct {
		m, n       int
		list, want string // a star marks one that is shrunk
	}{
		{65, 4096, "a* b c* d", "b d a c"},
		{64, 4096, "a* b c* d", "a b d c"},
		{4096, 1, "a* b c* d", "a b d c"},
		{1, 4096, "a b* c", "a c b"},
		{1, 4096, "a* b a a*", "a b"},
		{65, 4096, "a* b a c* c*", "b a c"},
		{65, 4096, "a* b*", "a b"},
		{1, 4096, "", ""},
	} {
		var list []listing
		for word := range strings.FieldsSeq(c.list) {
			name, shrunk := strings.CutSuffix(word, "*")
			list = append(list, listing{candidates.Candidate{Name: name}, shrunk})
		}
		var got []string
		for _, offer := range arrange(gemm.Shape{M: c.m, N: c.n}, list) {
			got = append(got, offer.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
