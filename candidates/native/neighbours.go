package native

import (
	"cmp"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda/cublaslt"
	"github.com/gemmtune/gemmtune/gemm"
)

// A rough model of a tensor-core GEMM, in cycles of one multiprocessor. It only orders tiles.
const (
	multipliesPerCycle = 2048
	loadsPerCycle      = 24   // elements, from L2
	storesPerCycle     = 32   // elements of C, where the next tile's loads do not hide them
	reductionCycles    = 4000 // for the kernel that adds partial sums
	// minSplitDepth keeps a split long enough to repay the filling of its pipeline.
	minSplitDepth = 512
	// modelWindow is how many times the best tile's modelled time another's may be.
	modelWindow = 1.5
)

// tiling is a tile and a number of splits of K.
type tiling struct {
	tile   uint32
	splits int
	cycles float64
}

// tilings returns the promising ones, the best first.
func tilings(s gemm.Shape, choices cublaslt.Choices, multiprocessors int) []tiling {
	var all []tiling
	for _, tile := range choices.Tiles {
		m, n := cublaslt.TileSides(tile)
		if m == 0 {
			continue
		}
		count := s.Batch * ((s.M + m - 1) / m) * ((s.N + n - 1) / n)
		splits := []int{1}
		if fills := min(multiprocessors/count, s.K/minSplitDepth); choices.SplitsK && fills > 1 {
			splits = append(splits, fills)
		}
		for _, split := range splits {
			waves := (count*split + multiprocessors - 1) / multiprocessors
			step := max(float64(m*n)/multipliesPerCycle, float64(m+n)/loadsPerCycle)
			cycles := float64(waves) * (step*float64(s.K)/float64(split) + float64(m*n)/storesPerCycle)
			all = append(all, tiling{tile, split, cycles + float64(min(split-1, 1)*reductionCycles)})
		}
	}
	slices.SortStableFunc(all, func(a, b tiling) int { return cmp.Compare(a.cycles, b.cycles) })
	return all
}

// search finds configurations near one that runs.
type search struct {
	family
	shape   gemm.Shape
	matmul  *cublaslt.Matmul
	from    cublaslt.Config
	choices cublaslt.Choices
}

// neighbours gives a third of its places to other clusters and options, and the rest to other tiles.
func (s search) neighbours(most int) []candidates.Candidate {
	all := s.options(s.from, s.customs(), (most+2)/3)
	best := 0.0
	for _, t := range tilings(s.shape, s.choices, s.gpu.Multiprocessors) {
		if len(all) >= most || best > 0 && t.cycles > modelWindow*best {
			break
		}
		c := s.from
		if c.Tile, c.SplitK, c.Reduction = t.tile, int32(t.splits), 0; t.splits > 1 {
			c.Reduction = cublaslt.ReduceComputeType
		}
		if found := s.options(c, []uint32{c.Custom}, 1); len(found) > 0 {
			all, best = append(all, found...), cmp.Or(best, t.cycles)
		}
	}
	return all
}

// customs returns the custom options, the starting one first.
func (s search) customs() []uint32 {
	const maxCustom = 7 // some old algorithms have hundreds
	all := []uint32{s.from.Custom}
	for other := range min(s.choices.MaxCustom, maxCustom) + 1 {
		if other != s.from.Custom {
			all = append(all, other)
		}
	}
	return all
}

// options returns the clusters and custom options with which a configuration runs, its own first.
func (s search) options(c cublaslt.Config, customs []uint32, most int) (all []candidates.Candidate) {
	clusters := []uint16{c.Cluster}
	if s.gpu.Capability.AtLeast(9, 0) {
		clusters = append(clusters, slices.DeleteFunc(cublaslt.Clusters(), func(other uint16) bool { return other == c.Cluster })...)
	}
	for _, c.Custom = range customs {
		for _, c.Cluster = range clusters {
			if len(all) == most {
				return all
			}
			algo, err := s.matmul.Algo(c)
			if err != nil || c == s.from || flaw(s.shape, c) != "" {
				continue
			}
			if workspace, err := s.matmul.Check(&algo); err == nil && workspace <= s.workspace {
				all = append(all, candidate(algo, c))
			}
		}
	}
	return all
}
