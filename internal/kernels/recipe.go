package kernels

import (
	"embed"
	"fmt"
	"strings"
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

// Recipe is everything that goes into one file of the pack.
type Recipe struct {
	Name string
	// IsLibrary says that the units are linked into a shared library. Otherwise each of them becomes a fatbin.
	IsLibrary bool
	// Archs are the architectures that get machine code, such as "sm_80".
	Archs []string
	// PTX is the architecture that also gets PTX, or "".
	PTX              string
	Flags, LinkFlags []string
	Units            []Unit
	// Versions has a version for each source file that defines kernels. A version changes whenever a kernel
	// of a given name may have changed. It does not change when a table gains or loses a kernel.
	Versions map[string]string
}

// Unit is one run of the compiler.
type Unit struct {
	// Name is the file to compile.
	Name string
	// Files holds the text of that file, and of the headers of ours that it includes.
	Files  map[string]string
	Expect Expectation
}

// Expectation is what the builder must find in a unit's machine code. The zero value checks nothing.
type Expectation struct {
	// Kernels is how many kernels have Symbol in their names.
	Kernels int
	Symbol  string
	// Instruction is a regular expression for the instruction with which each of them multiplies.
	Instruction string
	// PDL says that from Hopper on, each of them must wait for the previous kernel, as programmatic dependent
	// launch requires.
	PDL bool
}

// Hash returns a digest of everything that affects the built file.
func (r Recipe) Hash() string {
	parts := []any{r.Versions, r.LinkFlags}
	for _, unit := range r.Units {
		parts = append(parts, r.ObjectName(unit))
	}
	return Hash(parts...)
}

// ObjectName returns a digest of everything that affects a unit's object file.
func (r Recipe) ObjectName(unit Unit) string {
	return Hash(Toolchain, CUTLASS, r.Flags, withoutComments(unit.Files))
}

// compilerFlags returns nvcc's flags for some architectures. PTX may be "".
func compilerFlags(archs []string, ptx string, extra ...string) []string {
	// The pack is compressed as a whole, which does better than nvcc's compression of each kernel.
	flags := append([]string{"-std=c++17", "-O3", "-DNDEBUG", "--no-compress"}, extra...)
	virtual := func(arch string) string { return strings.Replace(arch, "sm_", "compute_", 1) }
	for _, arch := range archs {
		flags = append(flags, fmt.Sprintf("-gencode=arch=%s,code=%s", virtual(arch), arch))
	}
	if ptx != "" {
		flags = append(flags, fmt.Sprintf("-gencode=arch=%s,code=%[1]s", virtual(ptx)))
	}
	return flags
}

// Sources returns the text of some of the shared files in src, by name.
func Sources(names ...string) map[string]string {
	files := map[string]string{}
	for _, name := range names {
		files[name] = ReadSource(sources, name)
	}
	return files
}
