package cublaslt

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

// biasAlignment is the alignment in bytes that is assumed for the bias, because the library does not report it.
const biasAlignment = 16

// build returns the kernel that a candidate's Params describe.
func (p provider) build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	var stored params
	if err := json.Unmarshal([]byte(c.Params), &stored); err != nil {
		return candidates.Kernel{}, fmt.Errorf("reading the parameters of %s: %w", c.Name, err)
	}
	matmul, err := p.handle.NewMatmul(shape)
	if err != nil {
		return candidates.Kernel{}, err
	}

	kernel, err := p.newKernel(shape, matmul, stored)
	if errors.Is(err, lt.ErrNotSupported) {
		err = fmt.Errorf("%w: %w", candidates.ErrUnsupported, err)
	}
	if err != nil {
		return candidates.Kernel{}, errors.Join(err, matmul.Close())
	}
	return kernel, nil
}

// newKernel checks that the stored algorithm can run the shape safely, and returns a kernel that runs it.
// If it succeeds, the kernel owns matmul.
func (p provider) newKernel(shape gemm.Shape, matmul *lt.Matmul, stored params) (candidates.Kernel, error) {
	algo, err := p.restoreAlgo(shape, matmul, stored)
	if err != nil {
		return candidates.Kernel{}, err
	}
	workspaceBytes, err := matmul.Check(algo)
	if err != nil {
		return candidates.Kernel{}, err
	}

	config, err := p.handle.Config(algo)
	if err != nil {
		return candidates.Kernel{}, err
	}
	if reason := p.flaw(shape, config); reason != "" {
		return candidates.Kernel{}, fmt.Errorf("%w: %s", candidates.ErrUnsupported, reason)
	}

	alignment, err := p.handle.Alignment(algo)
	if err != nil {
		return candidates.Kernel{}, err
	}
	if shape.Epilogue.HasBias() {
		alignment = max(alignment, biasAlignment)
	}

	launch := func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		err := matmul.Run(stream, algo, o, workspace)
		if errors.Is(err, lt.ErrNotSupported) { // the library reports this before it enqueues anything
			return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
		}
		return err
	}
	neighbours := func(most int) []candidates.Candidate {
		choices, _ := p.handle.Choices(algo) // if this fails, the search can still vary the cluster
		s := search{provider: p, shape: shape, matmul: matmul, start: config, choices: choices}
		return s.neighbours(most)
	}
	return candidates.Kernel{
		Launch:     launch,
		Workspace:  workspaceBytes,
		Alignment:  alignment,
		Neighbours: neighbours,
		Close:      matmul.Close,
	}, nil
}

// restoreAlgo returns the algorithm that stored parameters describe.
//
// The stored opaque bytes cannot be trusted: they may come from another version of the library, or be anything at
// all. They are used only if the heuristic returns those very bytes. Otherwise the algorithm is rebuilt from its
// configuration.
func (p provider) restoreAlgo(shape gemm.Shape, matmul *lt.Matmul, stored params) (*lt.Algo, error) {
	rebuilt, err := matmul.Algo(stored.Config)
	if err == nil && rebuilt == stored.Algo {
		return &rebuilt, nil
	}

	suggested, _ := matmul.Heuristic(p.maxWorkspace, safeReductions(shape)) // on an error, the list is empty
	if slices.Contains(suggested, stored.Algo) {
		return &stored.Algo, nil
	}
	return &rebuilt, err
}
