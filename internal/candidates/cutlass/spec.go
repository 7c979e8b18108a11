package cutlass

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:      "cutlass",
	Reusable:  true,
	Accepts:   family.Accepts{Types: family.DenseTypes, Epilogues: []gemm.Epilogue{gemm.None, gemm.Bias}, Fields: family.DenseFields},
	Supports:  supports,
	Version:   version,
	Unchanged: unchanged,
	Loads:     loads,
	Open:      open,
	Required:  func(config family.Config) bool { return config.AllTiers },
	Warning:   "going on without CUTLASS",
	Traits:    traits,
	Kernels:   listKernels,
	Recipes:   recipes,

	TensorCores:    []gemm.Type{gemm.BF16, gemm.F16},
	ReferenceOrder: referenceOrder,
}

// traits gives each kernel an order of its own. Only that of a general kernel is ever a reference, and no general
// kernel is stream-K, which would split K by itself.
func traits(name string) family.Traits {
	c := parse(name)
	if c.splits > 1 {
		return family.Traits{PDL: c.pdl}
	}
	return family.Traits{PDL: c.pdl, Order: c.kernel}
}

// referenceOrder returns the general kernel for a shape's type and layout. Realigning brings it any rows.
func referenceOrder(target family.Target, shape gemm.Shape, _ family.OrderFunc) string {
	catalog, _ := catalogOf(family.Target{Capability: target.Capability, NoLibraries: target.NoLibraries})
	for _, k := range catalog {
		if matches(k, shape) && k.Type == shape.C().Type && k.Resources.Fits(target.Capability.SharedBytes()) && shape.K > 0 {
			return k.Name()
		}
	}
	return ""
}

// tiersOf returns the tiers that a target loads, with the GPU's own tier first.
func tiersOf(target family.Target) []sm.Tier {
	own := target.Capability.Tier()
	if own == sm.Fallback {
		return nil
	}
	tiers := []sm.Tier{own}
	for _, tier := range kernels.Tiers() {
		if target.AllTiers && tier != own && target.Capability.Runs(tier) {
			tiers = append(tiers, tier)
		}
	}
	return tiers
}

// catalogOf returns the kernels that a target loads.
func catalogOf(target family.Target) ([]kernels.Kernel, error) {
	return catalogOfTiers(target, tiersOf(target)...)
}

// catalogOfTiers returns the kernels of some tiers that a target's platform can load.
func catalogOfTiers(target family.Target, tiers ...sm.Tier) ([]kernels.Kernel, error) {
	var all []kernels.Kernel
	for _, tier := range tiers {
		catalog, err := kernels.Catalog(tier)
		if err != nil {
			return nil, err
		}
		all = append(all, catalog...)
	}
	return slices.DeleteFunc(all, func(k kernels.Kernel) bool { return target.NoLibraries && k.InLibrary() }), nil
}

func loads(target family.Target, name string) bool {
	if !target.NoLibraries {
		return true
	}
	catalog, _ := catalogOf(target)
	kernel := parse(name).kernel
	return slices.ContainsFunc(catalog, func(k kernels.Kernel) bool { return k.Name() == kernel })
}

func supports(target family.Target, shape gemm.Shape) bool {
	catalog, _ := catalogOf(target) // a pack that cannot be read has no kernel for any shape
	return slices.ContainsFunc(catalog, func(k kernels.Kernel) bool {
		return matches(k, shape) && whyUnsupported(k, shape, target.Capability.SharedBytes()) == ""
	})
}

// version returns the version of each of the target's tiers, joined by "+".
func version(target family.Target) (string, error) {
	var versions []string
	for _, tier := range tiersOf(target) {
		catalog, err := catalogOfTiers(target, tier)
		if err != nil {
			return "", err
		}
		versions = append(versions, kernels.VersionOf(catalog))
	}
	if len(versions) == 0 {
		return "", fmt.Errorf("%w: compute capability %v has no CUTLASS kernels", device.ErrUnsupported, target.Capability)
	}
	return strings.Join(versions, "+"), nil
}

func unchanged(target family.Target, shape gemm.Shape, earlier string) bool {
	catalog, err := catalogOf(target)
	return err == nil && sourcesUnchanged(catalog, shape, earlier)
}

// sourcesUnchanged reports whether every kernel for a shape's type and layout is as it was in an earlier [version].
func sourcesUnchanged(catalog []kernels.Kernel, shape gemm.Shape, earlier string) bool {
	return !slices.ContainsFunc(catalog, func(k kernels.Kernel) bool {
		return matches(k, shape) && !k.UnchangedSince(earlier)
	})
}

func listKernels(capability sm.Capability) ([]family.Kernel, error) {
	tiers := tiersOf(family.Target{Capability: capability})
	if capability == (sm.Capability{}) {
		tiers = kernels.Tiers()
	}
	catalog, err := catalogOfTiers(family.Target{}, tiers...)
	if err != nil {
		return nil, err
	}
	var list []family.Kernel
	for _, k := range catalog {
		file, err := kernels.Describe(k.File())
		if err != nil {
			return nil, err
		}
		arch := k.Tier.Arch()
		if k.Tier == sm.SM80 { // which later GPUs use too
			arch = file.ArchFor(capability)
		}
		list = append(list, family.Kernel{Name: k.Name(), Tier: k.Tier, Arch: arch, Resources: k.Resources})
	}
	return list, nil
}

func recipes() []kernels.Recipe {
	var all []kernels.Recipe
	for _, tier := range kernels.Tiers() {
		all = append(all, kernels.TierRecipes(tier)...)
	}
	return all
}
