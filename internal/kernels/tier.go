package kernels

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/sm"
)

// ReduceSymbol names the kernel in each fatbin of a tier that adds the partial sums of split-K.
const ReduceSymbol = "reduce"

// blackwell has the architectures that have no tier of their own, but get machine code in the tier that they use.
var blackwell = []string{"sm_100", "sm_120"}

// TierRecipes returns how to build a tier's CUTLASS kernels: its fatbins, and then the shared library if it has kernels there.
func TierRecipes(tier sm.Tier) []Recipe {
	byFile := map[string][]Instance{}
	for _, instance := range Instances(tier) {
		byFile[instance.File()] = append(byFile[instance.File()], instance)
	}
	recipes := []Recipe{fatbinsRecipe(tier, byFile[tier.String()])}
	if instances := byFile[LibraryFile]; instances != nil {
		recipes = append(recipes, libraryRecipe(tier, instances))
	}
	return recipes
}

// fatbinsRecipe gives each type and layout a fatbin of its own, so that a driver which must compile the PTX
// compiles only a few kernels at a time.
func fatbinsRecipe(tier sm.Tier, instances []Instance) Recipe {
	r := Recipe{Name: tier.String(), Archs: []string{tier.Arch()}}
	if tier == sm.SM80 {
		r.Archs = append(r.Archs, blackwell...)
	}
	if tier.Portable() {
		r.PTX = tier.Arch()
	}
	r.Flags = compilerFlags(r.Archs, r.PTX, "--expt-relaxed-constexpr")
	r.addUnits(instances, fatbinText)
	return r
}

func libraryRecipe(tier sm.Tier, instances []Instance) Recipe {
	r := Recipe{Name: LibraryFile, IsLibrary: true, Archs: []string{tier.Arch()}}
	r.Flags = compilerFlags(r.Archs, "", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC",
		// If CUTLASS looked the driver's functions up itself and failed, it would launch with no TMA descriptor.
		// When they are linked directly, a missing function is an error at load time.
		"-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL",
		// Without this, CUTLASS leaves out the wait that a PDL launch needs.
		"-DCUTLASS_ENABLE_GDC_FOR_SM90",
	)
	r.LinkFlags = []string{
		"-shared", "-cudart=static", "-lcuda", "-Xcompiler=-static-libstdc++,-static-libgcc",
		"-Xlinker=-z,defs,--strip-all,--version-script=pack.map",
	}
	lists := r.addUnits(instances, listText)
	entryPoints := Unit{Name: "pack.cu", Files: Sources("pack.cu", "pack.h", "pack.map")}
	r.Units = append(r.Units, indexUnit(tier, lists), entryPoints)
	return r
}

// addUnits adds the units that compile some instances, and their sources' versions. It returns the units' names.
// CUTLASS's headers take as long to parse as several kernels take to compile, so kernels share units.
func (r *Recipe) addUnits(instances []Instance, text func([]Instance) string) []string {
	byUnit := map[string][]Instance{}
	for _, instance := range instances {
		byUnit[instance.unit()] = append(byUnit[instance.unit()], instance)
	}
	names := slices.Sorted(maps.Keys(byUnit))

	r.Versions = map[string]string{}
	for _, name := range names {
		first := byUnit[name][0]
		template := first.Template
		files := Sources("pack.h", template.Source())
		r.Versions[template.Source()] = sourceVersion(files, r.Flags, CUTLASS)

		files[name+".cu"] = text(byUnit[name])
		expect := Expectation{
			Kernels: len(byUnit[name]), Symbol: template.symbol, Instruction: template.instruction[first.Type], PDL: template.TMA,
		}
		r.Units = append(r.Units, Unit{Name: name + ".cu", Files: files, Expect: expect})
	}
	return names
}

// fatbinText returns C++ that defines a kernel for each instance of a unit.
func fatbinText(instances []Instance) string {
	var text strings.Builder
	template := instances[0].Template
	fmt.Fprintf(&text, "#include %q\nusing namespace gemmtune::%s;\n", template.Source(), template.namespace)
	fmt.Fprintf(&text, "static_assert(sizeof(Params) == %d);\n", reflect.TypeFor[TiledProblem]().Size())
	for n, instance := range instances {
		fmt.Fprintf(&text, "using Gemm%d = %s;\n", n, instance.cppType())
		fmt.Fprintf(&text, "MULTIPLY_KERNEL(%s, Gemm%d, %d, %d)\n",
			instance.Symbol(), n, instance.Threads(), instance.pipeline().SmemBytes)
	}
	fmt.Fprintf(&text, "REDUCE_KERNEL(%s, Gemm0)\n", ReduceSymbol)
	return text.String()
}

const listUnitText = `#include "%s"
namespace gemmtune {
using namespace %s;
extern const Instance %s[] = {
%s{}};
}
`

// listText returns C++ that defines a list of a unit's instances, which has the unit's name.
func listText(instances []Instance) string {
	var rows strings.Builder
	for _, instance := range instances {
		fmt.Fprintf(&rows, "instance<%s>(%q),\n", instance.cppType(), instance.Name())
	}
	first := instances[0]
	return fmt.Sprintf(listUnitText, first.Template.Source(), first.Template.namespace, first.unit(), rows.String())
}

const indexUnitText = `#include "pack.h"
namespace gemmtune {
const int kTier = %d;
extern const Instance %s[];
const Instance* const kLists[] = {%s, nullptr};
}
`

// indexUnit returns the unit that lists the other units' lists.
func indexUnit(tier sm.Tier, lists []string) Unit {
	unit := Unit{Name: "index.cu", Files: Sources("pack.h")}
	unit.Files[unit.Name] = fmt.Sprintf(indexUnitText, int(tier), strings.Join(lists, "[], "), strings.Join(lists, ", "))
	return unit
}
