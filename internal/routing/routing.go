// Package routing makes up the ways in which a router might deal a grouped shape's rows to its groups.
// The same shape always gets the same routings.
package routing

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// Ends is one routing: the last row of each group plus one.
type Ends []int32

// Sizes returns the number of rows in each group.
func (e Ends) Sizes() []int {
	sizes, previous := make([]int, len(e)), int32(0)
	for group, end := range e {
		sizes[group], previous = int(end-previous), end
	}
	return sizes
}

// Bytes returns the ends as the operand GroupEnds holds them.
func (e Ends) Bytes() (data []byte) {
	for _, end := range e {
		data = binary.LittleEndian.AppendUint32(data, uint32(end))
	}
	return data
}

// FromSizes is the inverse of [Ends.Sizes].
func FromSizes(sizes []int) Ends {
	ends, total := make(Ends, len(sizes)), 0
	for group, size := range sizes {
		total += size
		ends[group] = int32(total)
	}
	return ends
}

const (
	// TypicalCount is the number of routings that [Typical] returns.
	TypicalCount = 4
	// popularitySigma is the standard deviation of the logarithm of a group's popularity.
	popularitySigma = 0.5
	// largeGroupRows is the mean size from which the routing decides how many tiles a group has.
	largeGroupRows = 32
	// busyGroupRows is the mean size from which nearly every group keeps some rows when another takes half of them.
	busyGroupRows = 8
	// maxDraws bounds the time that a routing takes to make. Beyond it, each draw deals several rows.
	maxDraws = 1 << 14
)

// Typical returns the routings on which a shape is timed. Each group's popularity is log-normal.
//
// If the groups are large, the last routing is even instead. A tile can suit uneven groups by a few percent, and yet
// leave many SMs idle in the last wave of even ones.
//
// If the groups are busy, one routing has a hot group. Tiles that tie on the others can differ by a tenth on that one.
func Typical(s gemm.Shape) []Ends {
	all := make([]Ends, TypicalCount)
	for seed := range all {
		all[seed] = uneven(s.Groups, s.GroupedRows(), uint64(seed))
	}
	if s.GroupedRows() >= busyGroupRows*s.Groups {
		all[TypicalCount-2] = Hot(s, s.GroupedRows()/2)
	}
	if s.GroupedRows() >= largeGroupRows*s.Groups {
		all[TypicalCount-1] = Even(s)
	}
	return all
}

func uneven(groups, rows int, seed uint64) Ends {
	random := rand.New(rand.NewPCG(seed, uint64(groups)))
	cumulative, total := make([]float64, groups), 0.0
	for group := range cumulative {
		total += math.Exp(popularitySigma * random.NormFloat64())
		cumulative[group] = total
	}

	sizes, draws := make([]int, groups), min(rows, maxDraws)
	for draw := range draws {
		group, _ := slices.BinarySearch(cumulative, total*random.Float64())
		sizes[group] += share(rows, draw, draws)
	}
	return FromSizes(sizes)
}

// share returns the size of piece i, if rows are cut into pieces that are as equal as can be.
func share(rows, i, pieces int) int { return rows*(i+1)/pieces - rows*i/pieces }

// Even returns the routing that gives every group the same number of rows, to within one.
func Even(s gemm.Shape) Ends {
	sizes := make([]int, s.Groups)
	for group := range sizes {
		sizes[group] = share(s.GroupedRows(), group, s.Groups)
	}
	return FromSizes(sizes)
}

// Hot returns a routing in which the middle group has the given number of rows, and the rest are dealt unevenly.
func Hot(s gemm.Shape, rows int) Ends {
	sizes := uneven(s.Groups, s.GroupedRows()-rows, 0).Sizes()
	sizes[s.Groups/2] += rows
	return FromSizes(sizes)
}

// Awkward returns the routings on which a kernel is checked:
//
//   - a typical one, whose ends are off the tiles
//   - one in which a single group has every row
//   - one in which every other group is empty, and some rows belong to no group
func Awkward(s gemm.Shape) []Ends {
	rows := s.GroupedRows()
	const unroutedShare = 8
	sparse := make([]int, s.Groups)
	for i, size := range uneven((s.Groups+1)/2, max(rows-1-rows/unroutedShare, 0), 0).Sizes() {
		sparse[s.Groups-1-2*i] = size
	}
	return []Ends{uneven(s.Groups, rows, TypicalCount), Hot(s, rows), FromSizes(sparse)}
}

// ShareInUse returns the share of B's matrices that a GEMM reads. If its groups divide M, that is the mean share that
// have any rows, over the [Typical] routings. Otherwise it is 1.
func ShareInUse(s gemm.Shape) float64 {
	if s.Groups == 0 || s.GroupsDivideK() {
		return 1
	}
	inUse := 0
	for _, ends := range Typical(s) {
		for _, size := range ends.Sizes() {
			inUse += min(size, 1)
		}
	}
	return float64(inUse) / float64(TypicalCount*s.Groups)
}
