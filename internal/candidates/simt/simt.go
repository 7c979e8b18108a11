// Package simt offers a plain tiled kernel that runs every valid shape on any GPU, at any alignment.
package simt

import (
	"errors"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/waves"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const name = "simt"

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:      name,
	Fallback:  true,
	Reusable:  true,
	Accepts:   family.Everything,
	Version:   version,
	Unchanged: unchanged,
	Open:      open,
	Kernels:   listKernels,
	Recipes:   recipes,

	// Every tile adds each product to one FP32 sum, in the order of K.
	Traits:         func(string) family.Traits { return family.Traits{Order: name} },
	ReferenceOrder: func(family.Target, gemm.Shape, family.OrderFunc) string { return name },
}

type provider struct {
	gpu     cuda.Properties
	dense   *cuda.Module
	grouped *kernels.LazyFatbin
}

func open(config family.Config) (family.Provider, error) {
	dense, err := kernels.LoadFatbin(config.GPU, denseFatbin)
	if err != nil {
		return family.Provider{}, err
	}
	p := provider{config.GPU.Properties(), dense, kernels.NewLazyFatbin(config.GPU, groupedFatbin)}
	return family.Provider{Offer: p.offer, Build: p.build, Close: p.close}, nil
}

func (p provider) close() error { return errors.Join(p.grouped.Close(), p.dense.Close()) }

// offer returns a candidate for each tile, the more promising one first.
func (p provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	offers := []candidates.Candidate{p.candidate(shape, largeTile), p.candidate(shape, smallTile)}
	mostlyEmpty := min(meanRows(shape), shape.N) <= int(smallTile)
	mostlyIdle := largeTile.blocks(shape) < p.gpu.Multiprocessors/2
	if mostlyEmpty || mostlyIdle {
		slices.Reverse(offers)
	}
	return offers, nil
}

// meanRows returns the rows of C that one matrix or one group has on average.
func meanRows(shape gemm.Shape) int {
	if shape.Groups == 0 || shape.GroupsDivideK() {
		return shape.M
	}
	return shape.M / shape.Groups
}

// candidate returns a tile's candidate, with its time at the GPU's peak FP32 rate as a lower bound.
func (p provider) candidate(shape gemm.Shape, t tile) candidates.Candidate {
	// However a grouped shape is routed, it takes at least the work of one group that has every row.
	shape.Groups = 0
	fmas := float64(t.blocks(shape)) * float64(t*t) * float64(shape.K)
	return candidates.Candidate{Name: t.String(), AtLeast: waves.TimeAtPeakFP32(fmas, p.gpu)}
}

func (p provider) build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	i := slices.IndexFunc(tiles, func(t tile) bool { return t.String() == c.Name })
	if i < 0 {
		return candidates.Kernel{}, errors.New("there is no SIMT kernel " + c.Name)
	}
	switch {
	case shape.Groups > 0:
		module, err := p.grouped.Load()
		if err != nil {
			return candidates.Kernel{}, err
		}
		return newKernel(module, tiles[i], shape, kernels.NewGroupedGemm)
	case shape.Type.HasScales():
		return newKernel(p.dense, tiles[i], shape, kernels.NewScaledGemm)
	default:
		return newKernel(p.dense, tiles[i], shape, kernels.NewGemm)
	}
}

// newKernel returns a tile's kernel, whose parameter is made by newParam.
func newKernel[P any](
	module *cuda.Module, t tile, shape gemm.Shape, newParam func(gemm.Shape, device.Operands) P,
) (candidates.Kernel, error) {
	kernel, err := cuda.FindKernel[P](module, t.symbol(fatbinFor(shape), shape.Type))
	if err != nil {
		return candidates.Kernel{}, err
	}
	grid := cuda.Grid{Blocks: min(t.blocks(shape), math.MaxInt32), Threads: threads}
	launch := func(stream *device.Stream, o device.Operands, _ device.Buffer) error {
		return kernel.Launch(stream, grid, newParam(shape, o))
	}
	return candidates.Kernel{Launch: launch}, nil
}
