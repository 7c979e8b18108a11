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
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

const packDir = "pack"

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if _, err := os.Stat(packDir); err != nil {
		return fmt.Errorf("run this through go generate ./internal/kernels: %w", err)
	}
	manifest, err := kernels.ReadManifest()
	if err != nil {
		return err
	}
	manifest.Generated = "by go generate ./internal/kernels; DO NOT EDIT"
	manifest.Toolchain = append(slices.Clone(kernels.Toolchain), kernels.CUTLASS)
	if manifest.Files == nil {
		manifest.Files = map[string]kernels.File{}
	}
	for _, recipe := range kernels.Recipes() {
		if _, file, err := kernels.Unpack(recipe.Name); err == nil && file.Hash == recipe.Hash() {
			log.Printf("%s is up to date", recipe.Name)
			continue
		}
		if manifest.Files[recipe.Name], err = build(recipe); err != nil {
			return fmt.Errorf("building %s: %w", recipe.Name, err)
		}
		text, err := json.MarshalIndent(manifest, "", "  ")
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(packDir, "manifest.json"), append(text, '\n'), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// build writes one file of the pack, and returns its description.
func build(recipe kernels.Recipe) (kernels.File, error) {
	file := kernels.File{Hash: recipe.Hash(), Version: recipe.Version, Archs: recipe.Archs, PTX: recipe.PTX, Variants: map[string]kernels.Resources{}}
	tools, err := installToolchain()
	if err != nil {
		return file, err
	}
	image, declared, err := tools.make(recipe)
	if err != nil {
		return file, err
	}
	for name, bytes := range declared {
		file.Variants[name] = kernels.Resources{Stages: 1, SmemBytes: bytes}
	}
	if recipe.Tier != sm.Fallback {
		if file.Variants, err = describe(tools, recipe, image); err != nil {
			return file, err
		}
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		return file, err
	}
	compressed := encoder.EncodeAll(image, nil)
	log.Printf("%s: %d bytes, %d compressed", recipe.Name, len(image), len(compressed))
	return file, os.WriteFile(filepath.Join(packDir, recipe.Name+".zst"), compressed, 0o644)
}

// describe loads a library, against the toolchain's stub driver, and asks it about each variant.
func describe(tools toolchain, recipe kernels.Recipe, image []byte) (map[string]kernels.Resources, error) {
	if _, err := dl.Open(filepath.Join(tools.stubs(), "libcuda.so")); err != nil {
		return nil, err
	}
	library, err := kernels.LoadImage(recipe.Tier, recipe.Version, image)
	if err != nil {
		return nil, err
	}
	resources := map[string]kernels.Resources{}
	for _, v := range kernels.Variants(recipe.Tier) {
		entry, err := library.Find(v)
		if err != nil {
			return nil, err
		}
		resources[v.Name()] = entry.Resources()
	}
	return resources, nil
}
