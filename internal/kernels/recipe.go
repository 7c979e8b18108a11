package kernels

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/sm"
)

//go:embed src
var sources embed.FS

// Toolchain is the conda-forge packages that build the pack. The old sysroot lets the libraries
// load on RHEL 8.
var Toolchain = []string{
	"cuda-nvcc=12.9.86", "cuda-driver-dev=12.9.79", "gxx_linux-64=14.4.0", "sysroot_linux-64=2.28",
}

// CUTLASS is the conda-forge package of headers, to be installed without its dependencies.
const CUTLASS = "cutlass=4.3.5"

// Recipe is all that goes into one file of the pack.
type Recipe struct {
	Name string
	// Tier is that of a shared library. A recipe without one makes a fatbin from its one unit.
	Tier      sm.Tier
	Flags     []string
	LinkFlags []string
	// Headers are the files that every unit may read, and Units those to compile, by name.
	Headers, Units map[string]string
	// Version changes whenever a kernel of a given name may have, but not with the variant table.
	Version string
}

// Hash changes whenever the recipe's result may.
func (r Recipe) Hash() string { return Hash(r.Version, r.Units, r.LinkFlags) }

// Hash returns a short digest of its arguments.
func Hash(parts ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Recipes returns how to build each file of the pack.
func Recipes() []Recipe {
	recipes := []Recipe{fatbin(SIMT), fatbin(Rig)}
	for _, tier := range Tiers() {
		recipes = append(recipes, library(tier))
	}
	return recipes
}

// The pack is compressed as a whole, which does better than nvcc's compression of each kernel.
var commonFlags = []string{"-std=c++17", "-O3", "-DNDEBUG", "--no-compress"}

func fatbin(name string) Recipe {
	// Machine code runs on every later GPU of its major version. The PTX is for all the others.
	flags := slices.Concat(commonFlags, []string{"-Wno-deprecated-gpu-targets", "-gencode=arch=compute_50,code=compute_50"})
	for _, arch := range []int{50, 60, 70, 80, 90, 100, 120} {
		flags = append(flags, fmt.Sprintf("-gencode=arch=compute_%d,code=sm_%[1]d", arch))
	}
	r := Recipe{Name: name, Flags: flags, Headers: read("matrix.cuh"), Units: read(name + ".cu")}
	r.Version = Hash(Toolchain, r.Flags, r.Headers, r.Units)
	return r
}

var tierFlags = map[sm.Tier][]string{
	sm.SM90: {"-gencode=arch=compute_90a,code=sm_90a"},
}

func library(tier sm.Tier) Recipe {
	r := Recipe{
		Name:  tier.String(),
		Tier:  tier,
		Flags: slices.Concat(commonFlags, []string{"--expt-relaxed-constexpr", "-Xcompiler=-fPIC"}, tierFlags[tier]),
		LinkFlags: []string{
			"-shared", "-cudart=static", "-lcuda", "-Xcompiler=-static-libstdc++,-static-libgcc",
			"-Xlinker=-z,defs,--strip-all,--version-script=pack.map",
		},
		Headers: read("pack.h", "pack.map", tier.String()+".cuh"),
		Units:   read("pack.cu"),
	}
	r.Version = Hash(Toolchain, CUTLASS, r.Flags, r.Headers)

	// CUTLASS's headers take as long to parse as several kernels to compile, so kernels share units.
	groups := map[string]string{}
	for _, v := range Variants(tier) {
		groups[v.group()] += fmt.Sprintf("variant<%s>(%q),\n", v.instance(), v.Name())
	}
	for group, rows := range groups {
		r.Units[group+".cu"] = fmt.Sprintf(groupSource, tier, group, rows)
	}
	names := slices.Sorted(maps.Keys(groups))
	r.Units["index.cu"] = fmt.Sprintf(indexSource, int(tier), strings.Join(names, "[], "), strings.Join(names, ", "))
	return r
}

const groupSource = `#include "%[1]v.cuh"
namespace gemmtune {
using namespace %[1]v;
extern const Variant %s[] = {
%s{}};
}
`

const indexSource = `#include "pack.h"
namespace gemmtune {
const int kTier = %d;
extern const Variant %s[];
const Variant* const kLists[] = {%s, nullptr};
}
`

func read(names ...string) map[string]string {
	files := map[string]string{}
	for _, name := range names {
		text, err := sources.ReadFile("src/" + name)
		if err != nil {
			panic(err) // the names are this package's constants, and the files are embedded
		}
		files[name] = string(text)
	}
	return files
}
