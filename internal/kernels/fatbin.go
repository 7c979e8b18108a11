package kernels

import (
	"io/fs"
	"maps"

	"github.com/gemmtune/gemmtune/gemm"
)

// AllArchs covers every supported GPU. Machine code runs on all later GPUs of its major version, and the
// PTX of the first architecture serves the other major versions.
var AllArchs = []string{"sm_50", "sm_60", "sm_70", "sm_80", "sm_90", "sm_100", "sm_120"}

// AmpereAndLater covers the GPUs that have cp.async and mma.sync for BF16. Blackwell gets machine code too, because the
// driver would otherwise compile every kernel of a fatbin for its first shape.
var AmpereAndLater = []string{"sm_80", "sm_90", "sm_100", "sm_120"}

var cudaTypeNames = map[gemm.Type]string{gemm.BF16: "__nv_bfloat16", gemm.F16: "__half", gemm.F32: "float", gemm.E4M3: "__nv_fp8_e4m3"}

// CUDATypeName returns the C++ type of an element, for [Fatbin.Instances].
func CUDATypeName(t gemm.Type) string { return cudaTypeNames[t] }

// ReadSource returns the text of a file in the folder src of a package's embedded files.
func ReadSource(embedded fs.FS, name string) string {
	text, err := fs.ReadFile(embedded, "src/"+name)
	if err != nil {
		panic(err) // the names are constants
	}
	return string(text)
}

// Fatbin describes one CUDA source file of our own, to be compiled into the pack.
type Fatbin struct {
	// Name is what [LoadFatbin] and [Describe] take.
	Name string
	// Source is the text of the file. It may include "matrix.cuh".
	Source string
	// Headers holds the text of any other files that it includes, by name.
	Headers map[string]string
	// Instances is C++ that is appended to the source, to instantiate the kernels of a table in Go.
	// It is no part of the version, so a new row makes no decision stale.
	Instances string
	// Archs get machine code, and the first of them also gets PTX.
	Archs  []string
	Expect Expectation
}

// Recipe returns how to build the fatbin.
func (f Fatbin) Recipe() Recipe {
	name, ptx := f.Name+".cu", f.Archs[0]
	flags := compilerFlags(f.Archs, ptx, "-Wno-deprecated-gpu-targets")

	files := Sources("matrix.cuh")
	maps.Copy(files, f.Headers)
	files[name] = f.Source
	version := sourceVersion(files, flags)
	files[name] += f.Instances

	return Recipe{
		Name:     f.Name,
		Archs:    f.Archs,
		PTX:      ptx,
		Flags:    flags,
		Units:    []Unit{{Name: name, Files: files, Expect: f.Expect}},
		Versions: map[string]string{name: version},
	}
}
