package cublaslt

import (
	"cmp"
	"iter"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/waves"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

const (
	// minSplitDepth keeps a split long enough to repay the filling of its pipeline.
	minSplitDepth = 512
	// modelWindow is how many times the best tile's modelled time another's may be.
	modelWindow = 1.5
	// maxCustom bounds the custom options that are tried: some old algorithms have hundreds.
	maxCustom = 7
)

// pairing is a cluster, and custom options in order of preference.
type pairing struct {
	cluster uint16
	customs []uint32
}

// pairings are the options that suit each of Hopper's clusters. A tile takes only some of them, and
// with any other it can be a third slower, which would hide that it is the best.
var pairings = []pairing{{lt.Cluster2x1, []uint32{0, 1, 4, 5}}, {lt.Cluster1x2, []uint32{2, 3, 6, 7}}}

// clusters are all that a search uses. Larger ones seldom win, and have a flaw that no check finds.
var clusters = []uint16{lt.Cluster1x1, lt.Cluster2x1, lt.Cluster1x2}

// tiling is a tile and a number of splits of K.
type tiling struct {
	tile   uint32
	splits int
	cycles float64
}

// tilings returns them all, the most promising first.
func tilings(s gemm.Shape, choices lt.Choices, multiprocessors int) []tiling {
	var all []tiling
	for _, tile := range choices.Tiles {
		t := waves.Tiling{Splits: 1}
		if t.M, t.N = lt.TileSides(tile); t.M == 0 {
			continue
		}
		all = append(all, tiling{tile, 1, t.Cycles(s, multiprocessors)})
		if t.Splits = min(multiprocessors/t.Blocks(s), s.K/minSplitDepth); choices.SplitsK && t.Splits > 1 {
			all = append(all, tiling{tile, t.Splits, t.Cycles(s, multiprocessors)})
		}
	}
	slices.SortStableFunc(all, func(a, b tiling) int { return cmp.Compare(a.cycles, b.cycles) })
	return all
}

// search finds configurations near one that runs.
type search struct {
	provider
	shape   gemm.Shape
	matmul  *lt.Matmul
	from    lt.Config
	choices lt.Choices
}

// neighbours gives two thirds of its places to the most promising tilings, which are the same from any
// start, and the rest to the start's own tiling.
func (s search) neighbours(most int) []candidates.Candidate {
	all := firstOf(s.retiled(), most*2/3)
	return append(all, firstOf(s.adjusted(), most-len(all))...)
}

func firstOf(all iter.Seq[candidates.Candidate], most int) (first []candidates.Candidate) {
	for c := range all {
		if len(first) == most {
			break
		}
		first = append(first, c)
	}
	return first
}

// clustered reports whether the algorithm has clusters. Older ones accept any, and ignore it.
func (s search) clustered() bool { return s.from.Cluster != 0 }

// retiled yields each tiling that is near the model's best, in each of its pairings.
func (s search) retiled() iter.Seq[candidates.Candidate] {
	ways := pairings
	if !s.clustered() {
		ways = []pairing{{s.from.Cluster, []uint32{s.from.Custom}}}
	}
	return func(yield func(candidates.Candidate) bool) {
		best := 0.0
		for _, t := range tilings(s.shape, s.choices, s.gpu.Multiprocessors) {
			if best > 0 && t.cycles > modelWindow*best {
				return
			}
			c := s.from
			if c.Tile, c.SplitK, c.Reduction = t.tile, int32(t.splits), 0; t.splits > 1 {
				c.Reduction = lt.ReduceComputeType
			}
			for _, way := range ways {
				if found, runs := s.first(c, way); runs {
					if best = cmp.Or(best, t.cycles); !yield(found) {
						return
					}
				}
			}
		}
	}
}

// adjusted yields what differs from the start in its cluster alone, or its custom option alone.
func (s search) adjusted() iter.Seq[candidates.Candidate] {
	var ways []pairing
	if s.clustered() {
		for _, cluster := range clusters {
			ways = append(ways, pairing{cluster, []uint32{s.from.Custom}})
		}
	}
	if !s.clustered() || slices.Contains(clusters, s.from.Cluster) {
		for custom := range min(s.choices.MaxCustom, maxCustom) + 1 {
			ways = append(ways, pairing{s.from.Cluster, []uint32{custom}})
		}
	}
	return func(yield func(candidates.Candidate) bool) {
		for _, way := range ways {
			if way.cluster == s.from.Cluster && way.customs[0] == s.from.Custom {
				continue
			}
			if found, runs := s.first(s.from, way); runs && !yield(found) {
				return
			}
		}
	}
}

// paired returns the start in the cluster of two blocks that suits its custom option.
func (s search) paired() (_ candidates.Candidate, runs bool) {
	suited := slices.IndexFunc(pairings, func(p pairing) bool { return slices.Contains(p.customs, s.from.Custom) })
	return s.first(s.from, pairing{pairings[max(suited, 0)].cluster, []uint32{s.from.Custom}})
}

// first returns a configuration in the first of a pairing's options with which it runs.
func (s search) first(c lt.Config, way pairing) (_ candidates.Candidate, runs bool) {
	c.Cluster = way.cluster
	for _, c.Custom = range way.customs {
		algo, err := s.matmul.Algo(c)
		if err != nil || s.flaw(s.shape, c) != "" {
			continue
		}
		if workspace, err := s.matmul.Check(&algo); err == nil && workspace <= s.workspace {
			return candidate(algo, c), true
		}
	}
	return candidates.Candidate{}, false
}
