package cublaslt

import (
	"iter"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

const (
	// maxModelledSlowdown bounds the tilings that a search tries: their modelled time is at most this many times
	// that of the best tiling that runs.
	maxModelledSlowdown = 1.5
	// maxCustom is the largest custom option that a search tries, because some old algorithms have hundreds.
	maxCustom = 7
)

// clusterOption is a cluster, and the custom options to try with it in order of preference. A custom option is a
// value of [lt.Config.Custom], whose meaning depends on the algorithm.
type clusterOption struct {
	cluster uint16
	customs []uint32
}

// twoBlockClusters lists Hopper's clusters of two blocks, with the custom options that suit each. A tile
// accepts only some of those options. With an option that does not suit its cluster, a tile can be a third
// slower, and a race would then miss that it is the best tile.
var twoBlockClusters = []clusterOption{
	{cluster: lt.Cluster2x1, customs: []uint32{0, 1, 4, 5}},
	{cluster: lt.Cluster1x2, customs: []uint32{2, 3, 6, 7}},
}

// search finds the configurations that are near a starting one and can run a shape.
type search struct {
	provider
	shape   gemm.Shape
	matmul  *lt.Matmul
	start   lt.Config
	choices lt.Choices // the values that the start's algorithm supports
}

// neighbours returns up to most candidates near the start. Up to two thirds of them are the most promising
// tilings, which do not depend on the start's own tiling. The rest keep the start's tiling.
func (s search) neighbours(most int) []candidates.Candidate {
	otherTilings := take(s.varyTiling(), most*2/3)
	sameTiling := take(s.varyClusterOrCustom(), most-len(otherTilings))
	return append(otherTilings, sameTiling...)
}

// take returns the first n candidates of a sequence, or all of them if there are fewer.
func take(all iter.Seq[candidates.Candidate], n int) []candidates.Candidate {
	var taken []candidates.Candidate
	for c := range all {
		if len(taken) == n {
			break
		}
		taken = append(taken, c)
	}
	return taken
}

// usesClusters reports whether the start's algorithm uses clusters. An older algorithm accepts any cluster and
// ignores it, so varying its cluster would only race the same kernel again.
func (s search) usesClusters() bool { return s.start.Cluster != 0 }

// varyTiling yields the start with each tiling whose modelled time is near the best, the most promising first.
// If the algorithm uses clusters, each tiling comes in both clusters of two blocks.
func (s search) varyTiling() iter.Seq[candidates.Candidate] {
	options := twoBlockClusters
	if !s.usesClusters() {
		options = []clusterOption{{cluster: s.start.Cluster, customs: []uint32{s.start.Custom}}}
	}

	return func(yield func(candidates.Candidate) bool) {
		bestCycles := 0.0 // of the first tiling that runs
		for _, t := range tilings(s.shape, s.choices, s.gpu.Multiprocessors) {
			if bestCycles > 0 && t.cycles > maxModelledSlowdown*bestCycles {
				return
			}
			for _, option := range options {
				c, found := s.firstThatRuns(t.applyTo(s.start), option)
				if !found {
					continue
				}
				if bestCycles == 0 {
					bestCycles = t.cycles
				}
				if !yield(c) {
					return
				}
			}
		}
	}
}

// varyClusterOrCustom yields the candidates that differ from the start only in the cluster, and then those that
// differ only in the custom option.
func (s search) varyClusterOrCustom() iter.Seq[candidates.Candidate] {
	var configs []lt.Config
	if s.usesClusters() {
		for _, cluster := range smallClusters {
			config := s.start
			config.Cluster = cluster
			configs = append(configs, config)
		}
	}
	if !s.usesClusters() || slices.Contains(smallClusters, s.start.Cluster) {
		for custom := range min(s.choices.MaxCustom, maxCustom) + 1 {
			config := s.start
			config.Custom = custom
			configs = append(configs, config)
		}
	}

	return func(yield func(candidates.Candidate) bool) {
		for _, config := range configs {
			if config == s.start {
				continue
			}
			if c, runs := s.try(config); runs && !yield(c) {
				return
			}
		}
	}
}

// withTwoBlockCluster returns the start in the cluster of two blocks that suits its custom option, or in the
// first such cluster if neither does. It reports whether that configuration runs.
func (s search) withTwoBlockCluster() (_ candidates.Candidate, runs bool) {
	config := s.start
	config.Cluster = twoBlockClusters[0].cluster
	for _, option := range twoBlockClusters {
		if slices.Contains(option.customs, config.Custom) {
			config.Cluster = option.cluster
			break
		}
	}
	return s.try(config)
}

// firstThatRuns returns a configuration in an option's cluster, with the first of the custom options that runs.
func (s search) firstThatRuns(config lt.Config, option clusterOption) (_ candidates.Candidate, found bool) {
	config.Cluster = option.cluster
	for _, custom := range option.customs {
		config.Custom = custom
		if c, runs := s.try(config); runs {
			return c, true
		}
	}
	return candidates.Candidate{}, false
}

// try returns the candidate for a configuration, and reports whether it runs: the library accepts it for the
// shape, it has no flaw, and its workspace is within the limit. Nothing is launched.
func (s search) try(config lt.Config) (_ candidates.Candidate, runs bool) {
	algo, err := s.matmul.Algo(config)
	if err != nil || s.flaw(s.shape, config) != "" {
		return candidates.Candidate{}, false
	}
	workspace, err := s.matmul.Check(&algo)
	if err != nil || workspace > s.maxWorkspace {
		return candidates.Candidate{}, false
	}
	return newCandidate(algo, config), true
}
