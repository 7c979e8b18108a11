// Package mma offers our grouped GEMM for compute capability 8.0 and later, which multiplies BF16, F16 and E4M3 with
// mma.sync. The kernel is described in src/mma.cu, and its instances are listed in tiles.go.
package mma

import (
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

const name = "mma"

var inputTypes = []gemm.Type{gemm.BF16, gemm.F16, gemm.E4M3}

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:         name,
	Reusable:     true,
	SingleLaunch: true,
	Accepts: family.Accepts{
		Types: inputTypes, Epilogues: family.UngatedEpilogues, Scalings: family.FP8Scalings, Fields: family.GroupedFields,
	},
	Supports:    func(_ family.Target, shape gemm.Shape) bool { return whyUnsupported(shape) == "" },
	TensorCores: inputTypes,
	Version:     version,
	Open:        open,
	Kernels:     listKernels,
	Recipes:     recipes,

	Traits:         func(string) family.Traits { return family.Traits{Order: name} },
	ReferenceOrder: referenceOrder,
}

// referenceOrder holds for every tile, because none splits K.
func referenceOrder(_ family.Target, shape gemm.Shape, _ family.OrderFunc) string {
	if whyUnsupported(family.Plainest(shape)) != "" {
		return ""
	}
	return name
}

// runsOn reports whether a GPU has cp.async, and the mma.sync instruction that the kernel uses.
func runsOn(capability sm.Capability) bool { return capability.AtLeast(8, 0) }

func version(target family.Target) (string, error) {
	if !runsOn(target.Capability) {
		return "", fmt.Errorf("%w: compute capability %v has no mma kernels", device.ErrUnsupported, target.Capability)
	}
	return family.PackVersion(name)
}

type provider struct {
	multiprocessors int
	fatbin          *kernels.LazyFatbin
}

func open(config family.Config) (family.Provider, error) {
	p := provider{config.GPU.Properties().Multiprocessors, kernels.NewLazyFatbin(config.GPU, name)}
	return family.Provider{Offer: p.offer, Build: p.build, Close: p.fatbin.Close}, nil
}

// offer returns every tile, because there are few, and the routing can make any of them the fastest.
func (p provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	if reason := whyUnsupported(shape); reason != "" {
		return []candidates.Candidate{{Declined: reason}}, nil
	}
	var offers []candidates.Candidate
	for _, k := range ranked(shape, p.multiprocessors) {
		offers = append(offers, candidates.Candidate{Name: k.String()})
	}
	return offers, nil
}

func (p provider) build(shape gemm.Shape, candidate candidates.Candidate) (candidates.Kernel, error) {
	all := instancesFor(shape)
	i := slices.IndexFunc(all, func(k instance) bool { return k.String() == candidate.Name })
	if i < 0 {
		return candidates.Kernel{}, fmt.Errorf("%w: there is no %s for it", candidates.ErrUnsupported, candidate.Name)
	}
	k := all[i]
	kernel, err := p.load(k)
	if err != nil {
		return candidates.Kernel{}, err
	}

	grid := cuda.Grid{Blocks: k.blocks(shape), Threads: k.threads(), SharedBytes: k.sharedBytes()}
	launch := func(stream *device.Stream, o device.Operands, _ device.Buffer) error {
		return kernel.Launch(stream, grid, kernels.NewGroupedGemm(shape, o))
	}
	return candidates.Kernel{Launch: launch, Alignment: vectorBytes}, nil
}

// load returns a kernel that is ready to launch with its shared memory.
func (p provider) load(k instance) (kernel cuda.Kernel[kernels.GroupedGemm], err error) {
	module, err := p.fatbin.Load()
	if err != nil {
		return kernel, err
	}
	kernel, err = cuda.FindKernel[kernels.GroupedGemm](module, k.symbol())
	if err != nil {
		return kernel, err
	}
	return kernel, kernel.AllowSharedBytes(k.sharedBytes())
}
