// Package kernels holds the GPU code: its sources, the table of CUTLASS variants, and the compiled
// pack that is embedded in every program.
package kernels

//go:generate go run ./build

import (
	"embed"
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/zstd"
)

//go:embed pack
var pack embed.FS

// The fatbins of the pack. A tier's library goes by the tier's name.
const (
	SIMT    = "simt"
	Skinny  = "skinny"
	Realign = "realign"
	Rig     = "rig"
)

// Manifest describes the pack.
type Manifest struct {
	Generated string          `json:"generated"`
	Toolchain []string        `json:"toolchain"`
	Files     map[string]File `json:"files"`
}

// File describes one file of the pack.
type File struct {
	// Hash and Version are those of the [Recipe] that it was built from.
	Hash    string   `json:"hash"`
	Version string   `json:"version"`
	Archs   []string `json:"archs"`
	PTX     string   `json:"ptx,omitempty"`
	// Variants has a library's kernels by their variants' names, and a fatbin's by their own.
	Variants map[string]Resources `json:"variants,omitempty"`
}

// Resources is what a kernel turned out to use.
type Resources struct {
	Stages    int `json:"stages"`
	SmemBytes int `json:"smem_bytes"`
}

// ReadManifest returns the manifest of the embedded pack.
func ReadManifest() (Manifest, error) {
	var m Manifest
	text, err := pack.ReadFile("pack/manifest.json")
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	return m, err
}

// Unpack returns a file of the pack, decompressed, and its description.
func Unpack(name string) (image []byte, file File, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("unpacking the %s kernels: %w", name, err)
		}
	}()
	manifest, err := ReadManifest()
	if err != nil {
		return nil, File{}, err
	}
	compressed, err := pack.ReadFile("pack/" + name + ".zst")
	if err != nil {
		return nil, File{}, err
	}
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return nil, File{}, err
	}
	defer decoder.Close()
	image, err = decoder.DecodeAll(compressed, nil)
	return image, manifest.Files[name], err
}
