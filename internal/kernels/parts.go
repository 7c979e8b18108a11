package kernels

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// GroupedGemm mirrors the struct in parts.cuh.
type GroupedGemm struct {
	Whole    ScaledGemm
	Groups   Groups
	DividesK bool
}

// NewGroupedGemm is like [NewScaledGemm], for a grouped shape.
func NewGroupedGemm(s gemm.Shape, o device.Operands) GroupedGemm {
	return GroupedGemm{Whole: NewScaledGemm(s, o), Groups: NewGroups(s, o), DividesK: s.GroupsDivideK()}
}

// GroupedHeaders returns parts.cuh and the headers that it includes, for [Fatbin.Headers].
func GroupedHeaders() map[string]string { return Sources("parts.cuh", "groups.cuh", "fp8.cuh") }

// MostGroupedTiles returns the most tiles of C, of the given size, that any routing of a grouped shape can need.
// The host never reads the groups' ends, so this is the size of a grid that has a block for each tile.
func MostGroupedTiles(s gemm.Shape, tileRows, tileCols int) int {
	colTiles := (s.N + tileCols - 1) / tileCols
	if s.GroupsDivideK() {
		return s.Groups * ((s.M + tileRows - 1) / tileRows) * colTiles
	}
	return MostRowTiles(s, tileRows) * colTiles
}
