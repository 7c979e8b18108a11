package testkit

import (
	"math/rand/v2"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

// randomEnds returns ends that leave some groups empty, and often some rows in no group. They are nil if the shape is
// not grouped.
func randomEnds(random *rand.Rand, s gemm.Shape) (ends []int32) {
	for group := range s.Groups {
		if group%4 == 1 {
			ends = append(ends, ends[group-1])
		} else {
			ends = append(ends, int32(s.GroupedRows()-random.IntN(max(s.GroupedRows(), 1))))
		}
	}
	slices.Sort(ends)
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
