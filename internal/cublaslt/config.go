package cublaslt

import (
	"errors"
	"slices"
	"sync"
	"unsafe"
)

// Algo returns the algorithm of a configuration, for this shape's types. [Matmul.Check] tells whether
// it can run.
func (m *Matmul) Algo(c Config) (Algo, error) {
	var algo Algo
	h := m.h
	err := h.call(h.algoInit, h.handle, m.compute, typeF32, m.input, m.input, m.output, m.output, uintptr(c.ID), uintptr(unsafe.Pointer(&algo)))
	if err != nil {
		return algo, err
	}
	err = errors.Join(
		put(h, &algo, configTile, c.Tile), put(h, &algo, configStages, c.Stages), put(h, &algo, configCluster, c.Cluster),
		put(h, &algo, configInner, c.Inner), put(h, &algo, configSplitK, c.SplitK), put(h, &algo, configReduction, c.Reduction),
		put(h, &algo, configSwizzle, c.Swizzle), put(h, &algo, configCustom, c.Custom),
	)
	return algo, err
}

// put sets an attribute. T must have the size that the header gives it.
func put[T any](h *Handle, algo *Algo, attribute uintptr, value T) error {
	return h.call(h.algoSet, uintptr(unsafe.Pointer(algo)), attribute, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
}

// Choices are what a [Config] may hold for one algorithm ID. Not every combination runs.
type Choices struct {
	Tiles     []uint32
	MaxCustom uint32
	SplitsK   bool
}

// Choices returns those of an algorithm.
func (h *Handle) Choices(algo *Algo) (Choices, error) {
	var c Choices
	var splitsK int32
	var bytes uintptr
	err := errors.Join(
		get(h, h.algoCap, algo, capCustom, &c.MaxCustom), get(h, h.algoCap, algo, capSplitK, &splitsK),
		h.call(h.algoCap, uintptr(unsafe.Pointer(algo)), capTiles, 0, 0, uintptr(unsafe.Pointer(&bytes))),
	)
	if c.SplitsK = splitsK != 0; err != nil || bytes == 0 {
		return c, err
	}
	c.Tiles = make([]uint32, bytes/unsafe.Sizeof(c.Tiles[0]))
	err = h.call(h.algoCap, uintptr(unsafe.Pointer(algo)), capTiles, uintptr(unsafe.Pointer(&c.Tiles[0])), bytes, uintptr(unsafe.Pointer(&bytes)))
	return c, err
}

// Some values of [Config.Cluster]. Zero leaves it to the algorithm.
const (
	Cluster1x1 = 2
	Cluster2x1 = 3
	Cluster1x2 = 5
)

// TileSides returns the sides of a [Config.Tile] along a shape's M and N, or zeros if it is unknown.
func TileSides(tile uint32) (m, n int) {
	if all := tiles(); int(tile) < len(all) {
		return all[tile][1], all[tile][0] // the library sees the transposed product
	}
	return 0, 0
}

// tiles lists cublasLtMatmulTile_t. After the first few dozen, it is two grids with the repeats left out.
var tiles = sync.OnceValue(func() [][2]int {
	all := [][2]int{
		{}, {8, 8}, {8, 16}, {16, 8}, {8, 32}, {16, 16}, {32, 8}, {8, 64}, {16, 32}, {32, 16}, {64, 8}, {32, 32},
		{32, 64}, {64, 32}, {32, 128}, {64, 64}, {128, 32}, {64, 128}, {128, 64}, {64, 256}, {128, 128}, {256, 64},
		{64, 512}, {128, 256}, {256, 128}, {512, 64}, {64, 96}, {96, 64}, {96, 128}, {128, 160}, {160, 128},
		{192, 128}, {128, 192}, {128, 96}, {32, 256}, {256, 32},
	}
	const longest = 768
	for _, grid := range []struct{ rowStep, colStep, area int }{{8, 64, 48 << 10}, {64, 8, 64 << 10}} {
		for rows := grid.rowStep; rows <= longest; rows += grid.rowStep {
			for cols := grid.colStep; cols <= longest && rows*cols <= grid.area; cols += grid.colStep {
				if tile := [2]int{rows, cols}; !slices.Contains(all, tile) {
					all = append(all, tile)
				}
			}
		}
	}
	return all
})
