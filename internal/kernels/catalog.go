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

// SkinnyTile is the share of a skinny kernel's block: up to that many rows of the short operand, and
// that many of the long one.
type SkinnyTile struct{ Tokens, Rows int }

// SkinnyTiles are those that skinny.cu is built for, the fewest tokens first. A block reads all the
// tokens again, so the more there are, the more rows it takes to repay that.
var SkinnyTiles = []SkinnyTile{
	{8, 8}, {8, 16}, {8, 24}, {8, 32}, {8, 48}, {8, 56},
	{16, 8}, {16, 16}, {16, 24}, {16, 32}, {16, 48}, {16, 56},
	{32, 16}, {32, 32},
}

func (t SkinnyTile) String() string { return fmt.Sprintf("%dx%d", t.Tokens, t.Rows) }

// Symbol returns the name of the tile's kernel in its fatbin.
func (t SkinnyTile) Symbol(element gemm.Type) string { return fmt.Sprintf("skinny_%v_%v", element, t) }
