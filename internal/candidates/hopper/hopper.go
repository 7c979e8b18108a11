// Package hopper offers our own kernel for compute capability 9.0, which multiplies BF16, F16, and FP8 with any
// scaling, in a batch or in groups. The kernel is described in src/hopper.cu, and its instances are listed in tiles.go.
package hopper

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
	"github.com/gemmtune/gemmtune/internal/candidates/realign"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

const name = "hopper"

// hopper is the only compute capability that has WGMMA.
var hopper = sm.Capability{Major: 9, Minor: 0}

var inputTypes = []gemm.Type{gemm.BF16, gemm.F16, gemm.E4M3, gemm.E5M2}

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:         name,
	OnlyOn:       hopper,
	Reusable:     true,
	SingleLaunch: true,
	Accepts: family.Accepts{
		Types: inputTypes, Epilogues: family.AllEpilogues, Scalings: family.FP8Scalings, Fields: family.GroupedFields,
	},
	Supports:    func(_ family.Target, shape gemm.Shape) bool { return whyUnsupported(shape) == "" },
	TensorCores: inputTypes,
	Version:     func(family.Target) (string, error) { return family.PackVersion(name) },
	Open:        open,
	Traits:      traits,
	Kernels:     listKernels,
	Recipes:     recipes,

	ReferenceOrder: referenceOrder,
}

// traits decodes what [choice.String] wrote.
func traits(candidate string) family.Traits {
	t := family.Traits{PDL: strings.HasSuffix(candidate, candidates.OverlapSuffix)}
	if !strings.Contains(candidate, "_split") {
		t.Order = name
	}
	return t
}

// referenceOrder is that of every choice that does not split K. An interleaved shape has none, because where its slices
// start depends on the row.
func referenceOrder(_ family.Target, shape gemm.Shape, _ family.OrderFunc) string {
	if realign.Spec.Accepts.Refusal(shape) == "" {
		shape.K = ceilDiv(shape.K, vectorBytes) * vectorBytes // realigning makes up for any K
	}
	if plainest := family.Plainest(shape); whyUnsupported(plainest) != "" || isInterleaved(interleave(plainest)) {
		return ""
	}
	return name
}

type provider struct {
	gpu             *cuda.Device
	multiprocessors int
	onlyUnsplit     bool
	fatbins         map[string]*kernels.LazyFatbin
}

func open(config family.Config) (family.Provider, error) {
	p := newProvider(config.GPU)
	p.onlyUnsplit = config.BatchInvariant
	if _, err := p.moduleOf(batch); err != nil {
		return family.Provider{}, err
	}
	return family.Provider{Offer: p.offer, Build: p.build, Close: p.close}, nil
}

func newProvider(gpu *cuda.Device) provider {
	p := provider{gpu: gpu, multiprocessors: gpu.Properties().Multiprocessors, fatbins: map[string]*kernels.LazyFatbin{}}
	for _, f := range everyForm {
		p.fatbins[f.fatbin()] = kernels.NewLazyFatbin(gpu, f.fatbin())
	}
	return p
}

func (p provider) close() (err error) {
	for _, fatbin := range p.fatbins {
		err = errors.Join(err, fatbin.Close())
	}
	return err
}

func (p provider) moduleOf(f form) (*cuda.Module, error) { return p.fatbins[f.fatbin()].Load() }

// ranked returns the choices that may race, with the fastest by the model first.
func (p provider) ranked(shape gemm.Shape) []choice {
	return slices.DeleteFunc(rankedChoices(shape, p.multiprocessors), func(c choice) bool { return p.onlyUnsplit && c.splits > 1 })
}

func (p provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	if reason := whyUnsupported(shape); reason != "" {
		return []candidates.Candidate{{Declined: reason}}, nil
	}
	return candidatesOf(bestOfEachTile(p.ranked(shape)), offeredTiles), nil
}

// candidatesOf returns the candidates for up to the given number of choices.
func candidatesOf(choices []choice, most int) (all []candidates.Candidate) {
	for _, c := range choices[:min(len(choices), most)] {
		all = append(all, candidates.Candidate{Name: c.String()})
	}
	return all
}

func (p provider) build(shape gemm.Shape, candidate candidates.Candidate) (candidates.Kernel, error) {
	all := allChoices(shape)
	withoutPDL, pdl := strings.CutSuffix(candidate.Name, candidates.OverlapSuffix)
	i := slices.IndexFunc(all, func(c choice) bool { return c.String() == withoutPDL })
	if i < 0 {
		return candidates.Kernel{}, fmt.Errorf("%w: there is no %s for it", candidates.ErrUnsupported, candidate.Name)
	}
	c := all[i]
	c.pdl = pdl

	launch, err := p.launcher(shape, c)
	if err != nil {
		return candidates.Kernel{}, err
	}
	kernel := candidates.Kernel{
		Launch:    launch,
		Alignment: vectorBytes,
		Neighbours: func(most int) []candidates.Candidate {
			return candidatesOf(neighbours(p.ranked(shape), c), most)
		},
	}
	if !pdl {
		kernel.Overlapped = []candidates.Candidate{{Name: candidate.Name + candidates.OverlapSuffix}}
	}
	return kernel, nil
}

func (p provider) launcher(shape gemm.Shape, c choice) (candidates.LaunchFunc, error) {
	shape = interleave(shape)
	module, err := p.moduleOf(formOf(shape))
	if err != nil {
		return nil, err
	}
	kernel, err := cuda.FindKernel[param](module, c.tile.symbol(formOf(shape), typesOf(shape)))
	if err != nil {
		return nil, err
	}
	// The limit belongs to the kernel, which other choices share, so every choice sets the same one.
	if err := kernel.AllowSharedBytes(maxSharedBytes); err != nil {
		return nil, err
	}

	grid, unbound := c.grid(shape, p.multiprocessors), newArguments(shape, c)
	return func(stream *device.Stream, o device.Operands, _ device.Buffer) error {
		args := unbound
		if err := p.gpu.EncodeTensorMaps(args.maps[:], args.bind(&o)...); err != nil {
			return err
		}
		return kernel.Launch(stream, grid, args.param)
	}, nil
}
