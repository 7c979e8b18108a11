package cublaslt

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

// maxThinSide defines a thin shape: its M or its N is at most this long.
const maxThinSide = 64

// suggestion is a candidate that comes from the heuristic's list.
type suggestion struct {
	candidates.Candidate
	// shrunk says that the heuristic suggested too large a cluster, and the candidate has a smaller one instead.
	shrunk bool
}

// offer returns the candidates that come from the heuristic's list, or none if the library does not support
// the shape.
func (p provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	if emulatesBF16(p.gpu.Capability, shape) {
		reason := fmt.Sprintf("compute capability %v has no native BF16", p.gpu.Capability)
		return []candidates.Candidate{{Declined: reason}}, nil
	}

	var suggestions []suggestion
	matmul, err := p.handle.NewMatmul(shape)
	if err == nil {
		suggestions, err = p.suggestions(shape, matmul)
		err = errors.Join(err, matmul.Close())
	}
	if errors.Is(err, lt.ErrNotSupported) {
		return nil, nil
	}
	return arrange(shape, suggestions), err
}

// suggestions returns the algorithms on the heuristic's list that have no flaw, in the list's order. An algorithm
// whose cluster is too large is not dropped but shrunk, because a small shape's list may have no other kind.
func (p provider) suggestions(shape gemm.Shape, matmul *lt.Matmul) ([]suggestion, error) {
	algos, err := matmul.Heuristic(p.maxWorkspace, safeReductions(shape))
	if err != nil {
		return nil, err
	}

	var all []suggestion
	timesNamed := map[string]int{}
	for _, algo := range algos {
		config, err := p.handle.Config(&algo)
		if err != nil {
			return nil, err
		}

		switch {
		case p.clusterTooLarge(config.Cluster):
			s := search{provider: p, shape: shape, matmul: matmul, start: config}
			if c, found := s.withTwoBlockCluster(); found {
				all = append(all, suggestion{Candidate: c, shrunk: true})
			}
		case p.flaw(shape, config) == "":
			// Two algorithms get the same name if they differ only in something that the library does not report.
			c := newCandidate(algo, config)
			timesNamed[c.Name]++
			if n := timesNamed[c.Name]; n > 1 {
				c.Name += fmt.Sprint("_alt", n)
			}
			all = append(all, suggestion{Candidate: c})
		}
	}
	return all, nil
}

// arrange returns the suggestions in the order in which they are offered, with each name only once. The shrunk
// ones move to the end, because the heuristic chose their tiles to suit the larger clusters.
//
// The exception is the first suggestion for a thin shape, which stays first. Such a shape spends its time
// reading its large operand once, so the tile and the split matter and the cluster hardly does. The
// heuristic's second choice can take nearly twice as long.
func arrange(shape gemm.Shape, suggestions []suggestion) []candidates.Candidate {
	thin := min(shape.M, shape.N) <= maxThinSide
	var front, back []candidates.Candidate
	for i, s := range suggestions {
		keepsItsPlace := !s.shrunk || thin && i == 0
		if keepsItsPlace {
			front = append(front, s.Candidate)
		} else {
			back = append(back, s.Candidate)
		}
	}

	var offers []candidates.Candidate
	seen := map[string]bool{}
	for _, c := range slices.Concat(front, back) {
		if !seen[c.Name] {
			seen[c.Name] = true
			offers = append(offers, c)
		}
	}
	return offers
}
