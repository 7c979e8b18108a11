// Package registry is the table of the built-in families. It opens them on a device, and answers the
// engine's questions about a family or one of its candidates.
package registry

import (
	"slices"

	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/cublaslt"
	"github.com/gemmtune/gemmtune/internal/candidates/cutlass"
	"github.com/gemmtune/gemmtune/internal/candidates/direct"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/hopper"
	"github.com/gemmtune/gemmtune/internal/candidates/mma"
	"github.com/gemmtune/gemmtune/internal/candidates/realign"
	"github.com/gemmtune/gemmtune/internal/candidates/simt"
	"github.com/gemmtune/gemmtune/internal/candidates/skinny"
	"github.com/gemmtune/gemmtune/internal/candidates/unfused"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// table lists the built-in families. The order matters: a shape's default is the first candidate that a
// family offers for it, and realign and unfused wrap the families above them.
var table = []*family.Spec{
	&cublaslt.Spec,
	&hopper.Spec,
	&cutlass.Spec,
	&skinny.Spec,
	&realign.Spec,
	&mma.Spec,
	&cpu.Spec,
	&unfused.Spec,
	&direct.Spec,
	&simt.Spec,
}

// builtIn returns the spec of a built-in family, or nil.
func builtIn(name string) *family.Spec {
	i := slices.IndexFunc(table, func(spec *family.Spec) bool { return spec.Name == name })
	if i < 0 {
		return nil
	}
	return table[i]
}

// IsBuiltIn reports whether a family is in the table, and so is not a caller's.
func IsBuiltIn(name string) bool { return builtIn(name) != nil }

// IsLibrary reports whether a built-in family's kernels come from a library on the machine, and not from this module.
func IsLibrary(name string) bool { return IsBuiltIn(name) && builtIn(name).Version == nil }

// Names returns the built-in families in the table's order, whether or not an engine has them.
func Names() []string {
	var names []string
	for _, spec := range table {
		names = append(names, spec.Name)
	}
	return names
}

// Recipes returns how to build the families' files of the kernel pack.
func Recipes() []kernels.Recipe {
	var recipes []kernels.Recipe
	for _, spec := range table {
		if spec.Recipes != nil {
			recipes = append(recipes, spec.Recipes()...)
		}
	}
	return recipes
}

// Kernel is a compiled kernel and its family.
type Kernel struct {
	Family string
	family.Kernel
}

// Kernels lists the compiled kernels that a compute capability gets, or all of them for the zero capability.
func Kernels(capability sm.Capability) ([]Kernel, error) {
	var all []Kernel
	for _, spec := range table {
		if spec.Kernels == nil {
			continue
		}
		list, err := spec.Kernels(capability)
		if err != nil {
			return nil, err
		}
		for _, kernel := range list {
			all = append(all, Kernel{spec.Name, kernel})
		}
	}
	return all, nil
}
