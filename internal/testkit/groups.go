package testkit

import (
	"math/rand/v2"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// randomEnds returns ends that leave every fourth group empty, and the last eighth of the rows in no group. They are
// nil if the shape is not grouped.
func randomEnds(random *rand.Rand, s gemm.Shape) (ends []int32) {
	routed := s.GroupedRows() - s.GroupedRows()/8
	for range s.Groups - 1 {
		ends = append(ends, int32(random.IntN(max(routed, 1))))
	}
	slices.Sort(ends)
	for group := 2; group < len(ends); group += 4 {
		ends[group] = ends[group-1]
	}
	if s.Groups > 0 {
		ends = append(ends, int32(routed))
	}
	return ends
}

// noGroup is the group of a row that lies past the last end.
const noGroup = -1

// groupsOfRows returns the group of each row that the groups divide: the first whose end lies beyond it.
func (p *Problem) groupsOfRows() []int {
	groups := make([]int, p.Shape.GroupedRows())
	for row := range groups {
		groups[row] = slices.IndexFunc(p.Ends, func(end int32) bool { return int(end) > row })
	}
	return groups
}

// groupOfC returns the group that writes a row of one of C's matrices, or noGroup. It is zero if there are no groups.
func (p *Problem) groupOfC(matrix, row int) int {
	switch {
	case p.Shape.Groups == 0:
		return 0
	case p.Shape.GroupsDivideK():
		return matrix
	}
	return p.groups[row]
}
