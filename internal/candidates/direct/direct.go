// Package direct offers kernels for the shapes that tuned libraries serve badly: unaligned rows, a small output with a
// long K, many tiny matrices, and few rows. They read and write every operand where it lies, at any alignment.
// The kernels are described in src/direct.cu, and their tiles are listed in tiles.go.
package direct

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

const name = "direct"

// offeredChoices is the number of choices that a race starts with. Its search goes on to those that the model ranks next.
const offeredChoices = 5

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:         name,
	Reusable:     true,
	SingleLaunch: true,
	Accepts:      family.Accepts{Types: family.DenseTypes, Epilogues: family.UngatedEpilogues, Fields: family.DenseFields},
	Supports:     func(_ family.Target, shape gemm.Shape) bool { return whyDeclined(shape) == "" },
	Version:      version,
	Open:         open,
	Traits:       traits,
	Kernels:      listKernels,
	Recipes:      recipes,
}

// runsOn reports whether a GPU has cp.async, and the mma.sync instruction that the kernel uses.
func runsOn(capability sm.Capability) bool { return capability.AtLeast(8, 0) }

func version(target family.Target) (string, error) {
	if !runsOn(target.Capability) {
		return "", fmt.Errorf("%w: compute capability %v has no direct kernels", device.ErrUnsupported, target.Capability)
	}
	return family.PackVersion(name)
}

// traits decodes what [choice.String] wrote.
func traits(candidate string) family.Traits {
	return family.Traits{PDL: strings.HasSuffix(candidate, candidates.OverlapSuffix)}
}

type provider struct {
	multiprocessors int
	// sharedBytes is the most shared memory that a block may have.
	sharedBytes int
	fatbin      *kernels.LazyFatbin
}

func newProvider(gpu *cuda.Device) provider {
	properties := gpu.Properties()
	return provider{properties.Multiprocessors, properties.SharedBytes, kernels.NewLazyFatbin(gpu, name)}
}

func open(config family.Config) (family.Provider, error) {
	p := newProvider(config.GPU)
	return family.Provider{Offer: p.offer, Build: p.build, Close: p.fatbin.Close}, nil
}

func (p provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	if reason := whyDeclined(shape); reason != "" {
		return []candidates.Candidate{{Declined: reason}}, nil
	}
	return candidatesOf(p.choices(shape), offeredChoices), nil
}

// choices returns the ranked choices that the GPU can hold.
func (p provider) choices(shape gemm.Shape) []choice {
	return slices.DeleteFunc(ranked(shape, p.multiprocessors), func(c choice) bool { return !p.holds(c, shape) })
}

func (p provider) holds(c choice, shape gemm.Shape) bool {
	return c.tile == nil || c.tile.mostSharedBytes(shape.Transposes()) <= p.sharedBytes
}

// candidatesOf returns the candidates for up to the given number of choices.
func candidatesOf(choices []choice, most int) (all []candidates.Candidate) {
	for _, c := range choices[:min(len(choices), most)] {
		all = append(all, candidates.Candidate{Name: c.String()})
	}
	return all
}

// parse returns the choice that has a name, if it can run a shape. Its splits may have been chosen for another shape.
func parse(candidate string, shape gemm.Shape) (_ choice, found bool) {
	withoutPDL, pdl := strings.CutSuffix(candidate, candidates.OverlapSuffix)
	_, splits, _ := strings.Cut(withoutPDL, "_split")
	for _, c := range kernelsFor(shape) {
		// A malformed number is caught because the name does not print the same.
		c.splits, _ = strconv.Atoi(splits)
		c.splits, c.pdl = max(c.splits, 1), pdl
		if c.String() == candidate && inRange(shape) && c.fits(shape) {
			return c, true
		}
	}
	return choice{}, false
}

func (p provider) build(shape gemm.Shape, candidate candidates.Candidate) (candidates.Kernel, error) {
	module, err := p.fatbin.Load()
	if err != nil {
		return candidates.Kernel{}, err
	}
	hasPDL, err := builtForPDL(module)
	if err != nil {
		return candidates.Kernel{}, err
	}
	c, found := parse(candidate.Name, shape)
	if !found || !p.holds(c, shape) || c.pdl && !hasPDL {
		return candidates.Kernel{}, fmt.Errorf("%w: there is no %s for it", candidates.ErrUnsupported, candidate.Name)
	}

	kernel, err := newKernel(module, shape, c)
	if hasPDL && !c.pdl {
		kernel.Overlapped = []candidates.Candidate{{Name: candidate.Name + candidates.OverlapSuffix}}
	}
	kernel.Neighbours = func(most int) []candidates.Candidate {
		others := slices.DeleteFunc(p.choices(shape), func(other choice) bool { return other == c })
		return candidatesOf(others, most)
	}
	return kernel, err
}

// builtForPDL reports whether the code that the driver chose from the fatbin waits for the previous kernel.
func builtForPDL(module *cuda.Module) (bool, error) {
	kernel, err := cuda.FindKernel[param](module, addSplitsSymbol)
	if err != nil {
		return false, err
	}
	return kernel.BuiltForPDL()
}
