// Package kernels holds the pack: the compiled GPU code that is embedded in every program.
//
// Nearly all of it is fatbins, which the CUDA driver loads on any platform. The source of a kernel of our own lies
// in the package that launches it, which describes the build with a [Fatbin]. The sources of the CUTLASS kernels
// are in src, and table.go lists the kernels to compile. Those that use TMA need CUTLASS's host code, so they are
// in a shared library.
package kernels

//go:generate go run ./build

import (
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/sm"
)

//go:embed pack
var pack embed.FS

// Manifest describes the pack.
type Manifest struct {
	Generated string   `json:"generated"`
	Toolchain []string `json:"toolchain"`
	// Files are keyed by the name of their [Recipe].
	Files map[string]File `json:"files"`
}

// File describes one file of the pack. Hash, Versions, Archs and PTX are those of the [Recipe] that built it.
type File struct {
	Hash     string            `json:"hash"`
	Versions map[string]string `json:"versions"`
	Archs    []string          `json:"archs"`
	PTX      string            `json:"ptx,omitempty"`
	// Kernels are keyed by [Instance.Name] in the library, and by symbol in a fatbin.
	Kernels map[string]Resources `json:"kernels,omitempty"`
	// Fatbins says where each unit's fatbin lies in a file that has several. They are much alike, so they are
	// compressed together.
	Fatbins map[string]Span `json:"fatbins,omitempty"`
}

// Span is a range of bytes in a decompressed file.
type Span struct {
	Start int `json:"start"`
	End   int `json:"end"`
}

// ArchFor returns the code in a fatbin that a GPU runs: the architecture of its machine code, or else of the PTX.
func (f File) ArchFor(capability sm.Capability) string {
	// Machine code runs on every GPU of its major version, and a fatbin for several versions has the first of each.
	if arch := fmt.Sprintf("sm_%d0", capability.Major); slices.Contains(f.Archs, arch) {
		return arch
	}
	return f.PTX
}

// Resources is what a compiled kernel uses.
type Resources struct {
	Stages    int `json:"stages"`
	SmemBytes int `json:"smem_bytes"`
}

// Fits reports whether the kernel runs on a GPU that allows a block that much shared memory.
func (r Resources) Fits(sharedBytes int) bool { return r.SmemBytes <= sharedBytes }

// ReadManifest returns the manifest of the embedded pack. Callers share it, and must not change it.
var ReadManifest = sync.OnceValues(func() (Manifest, error) {
	text, err := pack.ReadFile("pack/manifest.json")
	if err != nil {
		return Manifest{}, err
	}
	var manifest Manifest
	err = json.Unmarshal(text, &manifest)
	return manifest, err
})

// Describe returns the manifest's entry for a file of the pack.
func Describe(name string) (File, error) {
	manifest, err := ReadManifest()
	if err != nil {
		return File{}, err
	}
	file, found := manifest.Files[name]
	if !found {
		return File{}, errNotInPack(name)
	}
	return file, nil
}

func errNotInPack(name string) error {
	return fmt.Errorf("the kernel pack lacks %s: run go generate ./internal/kernels", name)
}

// Unpack returns a file of the pack, decompressed.
func Unpack(name string) ([]byte, error) {
	compressed, err := pack.ReadFile("pack/" + name + ".zst")
	if err != nil {
		return nil, errNotInPack(name)
	}
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	image, err := decoder.DecodeAll(compressed, nil)
	if err != nil {
		return nil, fmt.Errorf("unpacking the %s kernels: %w", name, err)
	}
	return image, nil
}

// unpackFatbin returns a fatbin, whose name is as for [LoadFatbin].
func unpackFatbin(name string) ([]byte, error) {
	fileName, unit, isPart := strings.Cut(name, "/")
	image, err := Unpack(fileName)
	if err != nil || !isPart {
		return image, err
	}
	file, err := Describe(fileName)
	span, found := file.Fatbins[unit]
	if err != nil || !found {
		return nil, errNotInPack(name)
	}
	return image[span.Start:span.End], nil
}

// LoadFatbin loads a fatbin of the pack on a GPU. Its name is that of a file, or FILE/UNIT if the file has several.
func LoadFatbin(gpu *cuda.Device, name string) (*cuda.Module, error) {
	image, err := unpackFatbin(name)
	if err != nil {
		return nil, err
	}
	module, err := gpu.LoadModule(image)
	if err != nil {
		return nil, fmt.Errorf("loading the %s kernels: %w", name, err)
	}
	return module, nil
}
