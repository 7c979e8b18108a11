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

// providerFor returns a provider with no library, which is enough for the rules that never call it.
func providerFor(major, minor int) provider {
	return provider{gpu: cuda.Properties{Capability: sm.Capability{Major: major, Minor: minor}}}
}

func TestBeforeAmpereBF16IsLeftToTheSIMTKernel(t *testing.T) {
	offers, err := providerFor(7, 5).offer(gemm.Shape{M: 8, N: 8, K: 8, Type: gemm.BF16})
	if err != nil || len(offers) != 1 || offers[0].Declined != "compute capability 7.5 has no native BF16" {
		t.Errorf("got %+v, %v", offers, err)
	}
}

func TestTheModelPrefersWholeWavesAndSplitsOnlyAnIdleGPU(t *testing.T) {
	// These are values of cublasLtMatmulTile_t, with their sides along M and N.
	const (
		small   = 15 // 64×64
		square  = 20 // 128×128
		wide    = 24 // 128×256
		unknown = 9999
	)
	const multiprocessors = 100

	choices := lt.Choices{Tiles: []uint32{unknown, small, square, wide}, SplitsK: true}
	for shape, want := range map[gemm.Shape]tiling{
		{M: 1280, N: 1280, K: 512}: {tile: square, splits: 1},
		{M: 640, N: 640, K: 512}:   {tile: small, splits: 1},
		{M: 640, N: 256, K: 65536}: {tile: square, splits: 10},
	} {
		shape.Batch = 1
		got := tilings(shape, choices, multiprocessors)[0]
		if got.tile != want.tile || got.splits != want.splits {
			t.Errorf("%+v: got %+v, want %+v", shape, got, want)
		}
	}
}

func TestASplitThatLeavesPartOfKOverIsRefused(t *testing.T) {
	for _, test := range []struct {
		k, splits int
		refused   bool
	}{
		// These two were seen to give wrong results, though the library had accepted them.
		{k: 16392, splits: 32, refused: true},
		{k: 3969, splits: 2, refused: true},

		{k: 4096, splits: 2},  // nothing is left over
		{k: 16384, splits: 3}, // the splits are not whole tiles
		{k: 3969, splits: 1},
		{k: 3969, splits: 0},
	} {
		shape := gemm.Shape{M: 8, N: 8, K: test.k, Type: gemm.BF16}
		config := lt.Config{SplitK: int32(test.splits), Reduction: lt.ReduceComputeType}
		reason := provider{}.flaw(shape, config)
		if refused := reason != ""; refused != test.refused {
			t.Errorf("%+v: got %q", test, reason)
		}
	}
}

func TestHoppersClustersOfOverTwoBlocksAreRefused(t *testing.T) {
	const c4x1, c2x2, c4x2, c1x4, c2x4 = 4, 6, 7, 8, 9 // values of cublasLtClusterShape_t
	shape := gemm.Shape{M: 8, N: 8, K: 8, Type: gemm.BF16}
	for cluster, overTwoBlocks := range map[uint16]bool{
		0: false, lt.Cluster1x1: false, lt.Cluster2x1: false, lt.Cluster1x2: false,
		c4x1: true, c2x2: true, c4x2: true, c1x4: true, c2x4: true,
	} {
		for _, major := range []int{9, 10} {
			reason := providerFor(major, 0).flaw(shape, lt.Config{Cluster: cluster})
			wantRefused := overTwoBlocks && major == 9
			if refused := reason != ""; refused != wantRefused {
				t.Errorf("cluster %d on %d.0: got %q", cluster, major, reason)
			}
		}
	}
}

func TestShrunkAlgorithmsComeLastExceptAThinShapesFirstChoice(t *testing.T) {
	for _, c := range []struct {
		m, n       int
		list, want string // names in order; a star marks a shrunk suggestion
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
		var list []suggestion
		for word := range strings.FieldsSeq(c.list) {
			name, shrunk := strings.CutSuffix(word, "*")
			list = append(list, suggestion{Candidate: candidates.Candidate{Name: name}, shrunk: shrunk})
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
