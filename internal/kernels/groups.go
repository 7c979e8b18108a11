package kernels

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Groups mirrors the struct in groups.cuh.
type Groups struct {
	Ends        uintptr
	Count, Rows int32
}

// NewGroups returns the groups of a grouped shape.
func NewGroups(s gemm.Shape, o device.Operands) Groups {
	return Groups{Ends: o.GroupEnds.Addr(), Count: int32(s.Groups), Rows: int32(s.GroupedRows())}
}

// MostRowTiles returns the most tiles of some rows that any routing can need, if the groups divide M. A group's
// first row needs a tile of its own, and after that it takes a whole tile's rows to need another.
func MostRowTiles(s gemm.Shape, tileRows int) int {
	inUse := min(s.Groups, s.M)
	return inUse + (s.M-inUse)/tileRows
}
