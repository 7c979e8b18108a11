package simt

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// tile is the side of the square of C that one block computes.
type tile int

// These match src/tile.cuh. Each fatbin has a kernel for each tile and each stored type. The FP8 types share one.
const (
	largeTile, smallTile tile = 128, 32

	threads     = 256
	storedTypes = 4
)

var tiles = []tile{largeTile, smallTile}

// String returns the name of the tile's candidate.
func (t tile) String() string { return fmt.Sprintf("%dx%[1]d", int(t)) }

// symbol returns the name of the tile's kernel in a fatbin.
func (t tile) symbol(fatbin string, element gemm.Type) string {
	if element.HasScales() {
		return fmt.Sprintf("%s_fp8_%d", fatbin, int(t))
	}
	return fmt.Sprintf("%s_%v_%d", fatbin, element.Stored(), int(t))
}

// blocks returns the number of a shape's tiles, or the most that any routing gives a grouped shape.
func (t tile) blocks(shape gemm.Shape) int {
	if shape.Groups > 0 {
		return kernels.MostGroupedTiles(shape, int(t), int(t))
	}
	return kernels.Tiles(shape, int(t))
}
