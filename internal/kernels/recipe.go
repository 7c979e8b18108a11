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
	Tier sm.Tier
	// Archs get machine code, and PTX is the one that gets PTX, if any. They are named as "sm_80".
	Archs            []string
	PTX              string
	Flags, LinkFlags []string
	Units            []Unit
	// Version changes whenever a kernel of a given name may have, but not with the variant table.
	Version string
}

// Unit is one run of the compiler.
type Unit struct {
	Name string
	// Files are Name, and what else it needs.
	Files map[string]string
	// The result must have that many Kernels whose names contain Symbol, and each must have
	// instructions that match the pattern Instruction.
	Kernels             int
	Symbol, Instruction string
	// PDL says that each kernel's machine code for Hopper must wait for the kernel before it.
	PDL bool
}

// Hash changes whenever the recipe's result may.
func (r Recipe) Hash() string {
	parts := []any{r.Version, r.LinkFlags}
	for _, u := range r.Units {
		parts = append(parts, r.ObjectName(u))
	}
	return Hash(parts...)
}

// ObjectName changes whenever a unit's result may.
func (r Recipe) ObjectName(u Unit) string { return Hash(Toolchain, CUTLASS, r.Flags, u.Files) }

// Hash returns a short digest of its arguments.
func Hash(parts ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// Recipes returns how to build each file of the pack.
func Recipes() []Recipe {
	const types = 3
	recipes := []Recipe{
		plain(SIMT, types*len(SIMTTiles), "simt_"), plain(Rig, 1, "reference"), plain(Realign, 0, "realign"), skinny(),
	}
	for _, tier := range Tiers() {
		recipes = append(recipes, library(tier))
	}
	return recipes
}

// flags returns the compiler's flags for the recipe's architectures.
func (r Recipe) flags(more ...string) []string {
	// The pack is compressed as a whole, which does better than nvcc's compression of each kernel.
	flags := append([]string{"-std=c++17", "-O3", "-DNDEBUG", "--no-compress"}, more...)
	virtual := func(arch string) string { return strings.Replace(arch, "sm_", "compute_", 1) }
	for _, arch := range r.Archs {
		flags = append(flags, fmt.Sprintf("-gencode=arch=%s,code=%s", virtual(arch), arch))
	}
	if r.PTX != "" {
		flags = append(flags, fmt.Sprintf("-gencode=arch=%s,code=%[1]s", virtual(r.PTX)))
	}
	return flags
}

// plain is a fatbin for every GPU.
func plain(name string, kernels int, symbol string) Recipe {
	unit := Unit{Name: name + ".cu", Files: read(name+".cu", "matrix.cuh"), Kernels: kernels, Symbol: symbol, Instruction: "FFMA "}
	// Machine code runs on every later GPU of its major version. The PTX is for all the others.
	archs := []string{"sm_50", "sm_60", "sm_70", "sm_80", "sm_90", "sm_100", "sm_120"}
	return fatbin(name, unit, archs, "-Wno-deprecated-gpu-targets")
}

func skinny() Recipe {
	unit := Unit{
		Name: "tiles.cu", Files: read("skinny.cu", "matrix.cuh"),
		Kernels: len(MMA.instruction) * len(SkinnyTiles), Symbol: "skinny_", Instruction: `HMMA\.16816\.F32`, PDL: true,
	}
	tiles := ""
	for _, tile := range SkinnyTiles {
		tiles += fmt.Sprintf(" SKINNY_TILE(%d, %d)", tile.Tokens, tile.Rows)
	}
	unit.Files[unit.Name] = fmt.Sprintf("#define SKINNY_TILES%s\n#include \"skinny.cu\"\n", tiles)
	return fatbin(Skinny, unit, []string{"sm_80", "sm_90"})
}

func fatbin(name string, unit Unit, archs []string, flags ...string) Recipe {
	r := Recipe{Name: name, Units: []Unit{unit}, Archs: archs, PTX: archs[0]}
	r.Flags = r.flags(flags...)
	r.Version = Hash(Toolchain, r.Flags, unit.Files)
	return r
}

func library(tier sm.Tier) Recipe {
	r := Recipe{Name: tier.String(), Tier: tier, Archs: []string{tier.Arch()}}
	if tier.Portable() {
		r.PTX = tier.Arch()
	}
	// If CUTLASS looked the driver's functions up itself and failed, it would launch with no TMA
	// descriptor. Linked directly, a missing one is an error at load time.
	r.Flags = r.flags("--expt-relaxed-constexpr", "-Xcompiler=-fPIC", "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL")
	if tier == sm.SM90 {
		r.Flags = append(r.Flags, "-DCUTLASS_ENABLE_GDC_FOR_SM90") // or the wait of a PDL launch is left out
	}
	r.LinkFlags = []string{
		"-shared", "-cudart=static", "-lcuda", "-Xcompiler=-static-libstdc++,-static-libgcc",
		"-Xlinker=-z,defs,--strip-all,--version-script=pack.map",
	}

	// CUTLASS's headers take as long to parse as several kernels to compile, so kernels share units.
	groups, headers := map[string][]Variant{}, read("pack.h")
	for _, v := range Variants(tier) {
		groups[v.group()] = append(groups[v.group()], v)
		maps.Copy(headers, read(v.Template.source+".cuh"))
	}
	names := slices.Sorted(maps.Keys(groups))
	for _, name := range names {
		r.Units = append(r.Units, groupUnit(name, groups[name]))
	}
	index := Unit{Name: "index.cu", Files: read("pack.h")}
	index.Files[index.Name] = fmt.Sprintf(indexSource, int(tier), strings.Join(names, "[], "), strings.Join(names, ", "))
	r.Units = append(r.Units, index, Unit{Name: "pack.cu", Files: read("pack.cu", "pack.h", "pack.map")})
	r.Version = Hash(Toolchain, CUTLASS, r.Flags, headers)
	return r
}

func groupUnit(name string, variants []Variant) Unit {
	template, rows := variants[0].Template, ""
	for _, v := range variants {
		rows += fmt.Sprintf("variant<%s>(%q),\n", v.instance(), v.Name())
	}
	u := Unit{name + ".cu", read("pack.h", template.source+".cuh"), len(variants), template.symbol, template.instruction[variants[0].Type], template.TMA}
	u.Files[u.Name] = fmt.Sprintf(groupSource, template.source, name, rows)
	return u
}

const groupSource = `#include "%[1]s.cuh"
namespace gemmtune {
using namespace %[1]s;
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
