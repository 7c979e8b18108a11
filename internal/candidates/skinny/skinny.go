// Package skinny offers kernels for a GEMM with one short side, as in decoding. They read the long
// operand once, at the speed of memory, on every SM.
package skinny

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const name = "skinny"

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:         name,
	Reusable:     true,
	SingleLaunch: true,
	Accepts:      family.Accepts{Types: types, Epilogues: family.UngatedEpilogues, Fields: family.DenseFields},
	Supports:     func(_ family.Target, shape gemm.Shape) bool { return whyUnsupported(shape) == "" },
	Version:      version,
	Open:         open,
	Traits:       traits,
	Kernels:      listKernels,
	Recipes:      recipes,

	TensorCores: types,
}

func version(target family.Target) (string, error) {
	if !runsOn(target.Capability) {
		return "", fmt.Errorf("%w: compute capability %v has no skinny kernels", device.ErrUnsupported, target.Capability)
	}
	return family.PackVersion(name)
}

// traits decodes what [choice.String] wrote.
func traits(candidate string) family.Traits {
	return family.Traits{PDL: strings.HasSuffix(candidate, candidates.OverlapSuffix)}
}

type provider struct {
	gpu    gpu
	module *cuda.Module
}

func open(config family.Config) (family.Provider, error) {
	module, err := kernels.LoadFatbin(config.GPU, name)
	if err != nil {
		return family.Provider{}, err
	}
	pdl, err := builtForPDL(module)
	if err != nil {
		return family.Provider{}, errors.Join(err, module.Close())
	}
	p := provider{gpu{multiprocessors: config.GPU.Properties().Multiprocessors, pdl: pdl}, module}
	return family.Provider{Offer: p.offer, Build: p.build, Close: module.Close}, nil
}

// builtForPDL reports whether the code that the driver chose from the fatbin waits for the previous kernel.
func builtForPDL(module *cuda.Module) (bool, error) {
	kernel, err := cuda.FindKernel[param](module, tiles[0].symbol(gemm.BF16))
	if err != nil {
		return false, err
	}
	return kernel.BuiltForPDL()
}

func (p provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	if reason := whyUnsupported(shape); reason != "" {
		return []candidates.Candidate{{Declined: reason}}, nil
	}
	return candidatesOf(p.gpu.offers(shape)), nil
}

func candidatesOf(choices []choice) (all []candidates.Candidate) {
	for _, c := range choices {
		all = append(all, candidates.Candidate{Name: c.String()})
	}
	return all
}

func (p provider) build(shape gemm.Shape, candidate candidates.Candidate) (candidates.Kernel, error) {
	choices := p.gpu.choices(shape)
	i := slices.IndexFunc(choices, func(c choice) bool { return c.String() == candidate.Name })
	if i < 0 {
		return candidates.Kernel{}, fmt.Errorf("%w: there is no %s for it", candidates.ErrUnsupported, candidate.Name)
	}
	c := choices[i]
	kernel, err := cuda.FindKernel[param](p.module, c.tile.symbol(shape.Type))
	if err != nil {
		return candidates.Kernel{}, err
	}

	grid := cuda.Grid{Blocks: blocks(shape, c.tile), Threads: c.warps * warpThreads, SharedBytes: c.sharedBytes(), PDL: c.pdl}
	unbound := newParam(shape, c.tile)
	return candidates.Kernel{
		Launch: func(stream *device.Stream, o device.Operands, _ device.Buffer) error {
			return kernel.Launch(stream, grid, unbound.with(&o))
		},
		Alignment: vectorBytes,
		Neighbours: func(most int) []candidates.Candidate {
			others := p.gpu.neighbours(shape, c)
			return candidatesOf(others[:min(len(others), most)])
		},
		Overlapped: candidatesOf(p.gpu.withPDL(c)),
	}, nil
}
