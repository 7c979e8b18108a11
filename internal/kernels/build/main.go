// Command build compiles the kernel pack. Run it as
//
//	go generate ./internal/kernels
//
// It needs linux/amd64 and micromamba, and no GPU. The toolchain and the compiled objects are kept
// under the user's cache directory, so only what changed is compiled again.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/quantize"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/sm"
)

const packDir = "pack"

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// recipes returns a recipe for each file of the pack.
func recipes() []kernels.Recipe { return append(registry.Recipes(), rig.Recipe(), quantize.Recipe()) }

func run() error {
	if _, err := os.Stat(packDir); err != nil {
		return fmt.Errorf("run this through go generate ./internal/kernels: %w", err)
	}
	old, err := kernels.ReadManifest()
	if err != nil {
		return err
	}
	files := map[string]kernels.File{}
	maps.Copy(files, old.Files)

	for _, recipe := range recipes() {
		if upToDate(recipe) {
			log.Printf("%s is up to date", recipe.Name)
			continue
		}
		files[recipe.Name], err = build(recipe)
		if err != nil {
			return fmt.Errorf("building %s: %w", recipe.Name, err)
		}
		// The manifest is written after each file, so that a build which is stopped keeps what it has done.
		if err := writeManifest(files); err != nil {
			return err
		}
	}
	return nil
}

// upToDate reports whether the embedded pack has a readable file that was built from this very recipe.
func upToDate(recipe kernels.Recipe) bool {
	file, err := kernels.Describe(recipe.Name)
	if err != nil || file.Hash != recipe.Hash() {
		return false
	}
	image, err := kernels.Unpack(recipe.Name)
	return err == nil && len(image) > 0
}

func writeManifest(files map[string]kernels.File) error {
	manifest := kernels.Manifest{
		Generated: "by go generate ./internal/kernels; DO NOT EDIT",
		Toolchain: append(slices.Clone(kernels.Toolchain), kernels.CUTLASS),
		Files:     files,
	}
	text, err := json.MarshalIndent(manifest, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(packDir, "manifest.json"), append(text, '\n'), 0o644)
}

// build writes one file of the pack, and returns its entry for the manifest.
func build(recipe kernels.Recipe) (kernels.File, error) {
	tools, err := installToolchain()
	if err != nil {
		return kernels.File{}, err
	}
	image, file, err := tools.make(recipe)
	if err != nil {
		return kernels.File{}, err
	}
	file.Hash, file.Versions, file.Archs, file.PTX = recipe.Hash(), recipe.Versions, recipe.Archs, recipe.PTX
	return file, writeCompressed(recipe.Name, image)
}

func writeCompressed(name string, image []byte) error {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		return err
	}
	compressed := encoder.EncodeAll(image, nil)
	log.Printf("%s: %d bytes, %d compressed", name, len(image), len(compressed))
	return os.WriteFile(filepath.Join(packDir, name+".zst"), compressed, 0o644)
}

// libraryResources loads the library against the toolchain's stub driver, and asks it about each kernel.
func libraryResources(tools toolchain, image []byte) (map[string]kernels.Resources, error) {
	if _, err := dl.Open(filepath.Join(tools.stubs(), "libcuda.so")); err != nil {
		return nil, err
	}
	library, err := kernels.LoadImage(image)
	if err != nil {
		return nil, err
	}
	resources := map[string]kernels.Resources{}
	for _, instance := range kernels.Instances(sm.SM90) {
		if !instance.InLibrary() {
			continue
		}
		entry, err := library.Find(instance)
		if err != nil {
			return nil, err
		}
		resources[instance.Name()] = entry.Resources()
	}
	return resources, nil
}
