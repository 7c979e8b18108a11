package kernels

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/sm"
)

// Kernel is a variant, with what it turned out to use.
type Kernel struct {
	Variant
	Resources Resources
}

// Catalog returns the kernels of a tier in the table's order. It loads nothing.
func Catalog(tier sm.Tier) ([]Kernel, error) {
	manifest, err := ReadManifest()
	if err != nil {
		return nil, err
	}
	var all []Kernel
	for _, v := range Variants(tier) {
		resources, built := manifest.Files[tier.String()].Variants[v.Name()]
		if !built {
			return nil, fmt.Errorf("the pack lacks %s: rebuild it", v.Name())
		}
		all = append(all, Kernel{v, resources})
	}
	return all, nil
}

// Fits reports whether a kernel runs where a block may have that much shared memory.
func (r Resources) Fits(sharedBytes int) bool { return r.SmemBytes <= sharedBytes }

// SIMTTiles are the sides of the tiles in simt.cu, the larger first.
var SIMTTiles = [2]int{128, 32}

// SIMTName returns the candidate's name for the SIMT kernels of a tile.
func SIMTName(tile int) string { return fmt.Sprintf("%dx%[1]d", tile) }

// SIMTSymbol returns the name of one of them in its fatbin.
func SIMTSymbol(t gemm.Type, tile int) string { return fmt.Sprintf("simt_%v_%d", t.Stored(), tile) }
