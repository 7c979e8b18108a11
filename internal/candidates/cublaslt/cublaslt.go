// Package cublaslt offers the algorithms on cuBLASLt's heuristic list as candidates, and other
// configurations as their neighbours.
package cublaslt

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

// biasAlignment is the alignment that is assumed for the bias, because the library does not report it.
const biasAlignment = 16

type provider struct {
	handle    *lt.Handle
	gpu       cuda.Properties
	workspace int
}

// params is a candidate's Params, as JSON.
type params struct {
	Algo   lt.Algo   `json:"algo"`
	Config lt.Config `json:"config"`
}

func (f provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	if emulatesBF16(f.gpu.Capability, shape) {
		return []candidates.Candidate{{Declined: fmt.Sprintf("compute capability %v has no native BF16", f.gpu.Capability)}}, nil
	}
	var offers []candidates.Candidate
	matmul, err := f.handle.NewMatmul(shape)
	if err == nil {
		offers, err = f.listed(shape, matmul)
		err = errors.Join(err, matmul.Close())
	}
	if errors.Is(err, lt.ErrNotSupported) {
		return nil, nil
	}
	return offers, err
}

// listed returns the algorithms on the heuristic's list that have no flaw, and those whose clusters are too large
// in smaller ones: a small shape's list may have no other kind.
func (f provider) listed(shape gemm.Shape, matmul *lt.Matmul) ([]candidates.Candidate, error) {
	algos, err := matmul.Heuristic(f.workspace, reductions(shape))
	if err != nil {
		return nil, err
	}
	var list []listing
	named := map[string]int{}
	for _, algo := range algos {
		switch config, err := f.handle.Config(&algo); {
		case err != nil:
			return nil, err
		case f.tooLarge(config.Cluster):
			if offer, runs := (search{provider: f, shape: shape, matmul: matmul, from: config}).paired(); runs {
				list = append(list, listing{offer, true})
			}
		case f.flaw(shape, config) == "":
			// Two algorithms may differ only in what the library does not tell.
			offer := candidate(algo, config)
			if named[offer.Name]++; named[offer.Name] > 1 {
				offer.Name += fmt.Sprint("_alt", named[offer.Name])
			}
			list = append(list, listing{offer, false})
		}
	}
	return arrange(shape, list), nil
}

// A listing is an algorithm from the heuristic's list, which may have been shrunk to a smaller cluster.
type listing struct {
	candidates.Candidate
	shrunk bool
}

// arrange returns each name once, with the shrunk algorithms last: their tiles were chosen to suit their clusters.
// But a thin shape's time goes on reading its large operand once, where the tile and the split matter and the cluster
// hardly does. Its first choice stays first, as the next on the list can take nearly twice as long.
func arrange(shape gemm.Shape, list []listing) (offers []candidates.Candidate) {
	const thin = 64
	keepFirst := min(shape.M, shape.N) <= thin
	var last []candidates.Candidate
	for i, l := range list {
		if l.shrunk && (i > 0 || !keepFirst) {
			last = append(last, l.Candidate)
		} else {
			offers = append(offers, l.Candidate)
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(append(offers, last...), func(c candidates.Candidate) bool {
		repeated := seen[c.Name]
		seen[c.Name] = true
		return repeated
	})
}

func candidate(algo lt.Algo, config lt.Config) candidates.Candidate {
	text, _ := json.Marshal(params{algo, config}) // they are all numbers
	return candidates.Candidate{Name: nameOf(config), Params: string(text)}
}

// reductions returns the ways of splitting K whose partial sums stay in FP32.
func reductions(shape gemm.Shape) lt.Reduction {
	if shape.C().Type == gemm.F32 {
		return lt.ReduceComputeType | lt.ReduceOutputType | lt.ReduceInPlace
	}
	return lt.ReduceComputeType
}

// flaw says why a configuration must not run a shape, though the library may allow it, or returns "".
func (f provider) flaw(shape gemm.Shape, c lt.Config) string {
	const shallowestTile = 8
	switch splits := max(int(c.SplitK), 1); {
	case c.Reduction&^reductions(shape) != 0:
		return fmt.Sprintf("it adds partial sums in %v", shape.C().Type)
	case shape.K%splits != 0 && shape.K/splits%shallowestTile == 0:
		// Hopper's kernels in 13.1 give wrong results then, as if the remainder were dropped.
		return fmt.Sprintf("%d splits of K are whole tiles, with some left over", splits)
	case f.tooLarge(c.Cluster):
		return "its clusters of over two blocks can go wrong on a shared GPU"
	}
	return ""
}

// tooLarge reports whether a cluster is one of Hopper's of over two blocks. In 13.1 they can pass their check. But with
// beta not zero, and another process taking turns on the GPU, a tile gives wrong results in 2×2, 4×2 and 2×4,
// and another faults in 1×4.
func (f provider) tooLarge(cluster uint16) bool {
	return f.gpu.Capability.Major == 9 && cluster != 0 && !slices.Contains(clusters, cluster)
}

func nameOf(c lt.Config) string {
	name := fmt.Sprintf("algo%d", c.ID)
	part := func(label string, value, plain int) {
		if value != plain && value != 0 {
			name += fmt.Sprintf("_%s%d", label, value)
		}
	}
	if m, n := lt.TileSides(c.Tile); m > 0 {
		name += fmt.Sprintf("_%dx%d", m, n)
	} else {
		part("tile", int(c.Tile), 0)
	}
	part("stages", int(c.Stages), 0)
	part("cluster", int(c.Cluster), 0)
	part("inner", int(c.Inner), 0)
	part("split", int(c.SplitK), 1)
	part("reduce", int(c.Reduction), 0)
	part("swizzle", int(c.Swizzle), 0)
	part("custom", int(c.Custom), 0)
	return name
}

func (f provider) build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	var p params
	if err := json.Unmarshal([]byte(c.Params), &p); err != nil {
		return candidates.Kernel{}, fmt.Errorf("reading the parameters of %s: %w", c.Name, err)
	}
	matmul, err := f.handle.NewMatmul(shape)
	if err != nil {
		return candidates.Kernel{}, err
	}
	kernel, err := f.kernel(shape, matmul, p)
	if errors.Is(err, lt.ErrNotSupported) {
		err = fmt.Errorf("%w: %w", candidates.ErrUnsupported, err)
	}
	if err != nil {
		return candidates.Kernel{}, errors.Join(err, matmul.Close())
	}
	return kernel, nil
}

// algo never gives the library stored bytes, which may be another version's, or anything at all. They only
// pick from the heuristic's list. Any other algorithm is made anew from its configuration.
func (f provider) algo(shape gemm.Shape, matmul *lt.Matmul, p params) (*lt.Algo, error) {
	made, err := matmul.Algo(p.Config)
	if err != nil || made != p.Algo {
		if listed, _ := matmul.Heuristic(f.workspace, reductions(shape)); slices.Contains(listed, p.Algo) {
			return &p.Algo, nil
		}
	}
	return &made, err
}

func (f provider) kernel(shape gemm.Shape, matmul *lt.Matmul, p params) (k candidates.Kernel, err error) {
	algo, err := f.algo(shape, matmul, p)
	if err != nil {
		return k, err
	}
	if k.Workspace, err = matmul.Check(algo); err != nil {
		return k, err
	}
	config, err := f.handle.Config(algo)
	if err != nil {
		return k, err
	}
	if reason := f.flaw(shape, config); reason != "" {
		return k, fmt.Errorf("%w: %s", candidates.ErrUnsupported, reason)
	}
	if k.Alignment, err = f.handle.Alignment(algo); err != nil {
		return k, err
	}
	if shape.Epilogue.HasBias() {
		k.Alignment = max(k.Alignment, biasAlignment)
	}
	k.Close = matmul.Close
	k.Neighbours = func(most int) []candidates.Candidate {
		choices, _ := f.handle.Choices(algo) // without them, there are still the clusters
		return search{f, shape, matmul, config, choices}.neighbours(most)
	}
	k.Launch = func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		err := matmul.Run(stream, algo, o, workspace)
		if errors.Is(err, lt.ErrNotSupported) { // which it finds before it launches anything
			return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
		}
		return err
	}
	return k, nil
}
