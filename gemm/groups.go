package gemm

import "math"

// MaxGroups is the largest [Shape.Groups].
const MaxGroups = 1024

// GroupsDivideK reports whether a shape is grouped and has the layout tn, which is that of a weight gradient.
// The groups of any other grouped shape divide M.
func (s Shape) GroupsDivideK() bool { return s.Groups > 0 && s.TransA }

// GroupedRows returns the size that a shape's groups divide, which is K or M. Either way, it counts A's stored rows.
func (s Shape) GroupedRows() int {
	if s.GroupsDivideK() {
		return s.K
	}
	return s.M
}

// GroupEnds returns the layout of the groups' ends, which has no rows unless the shape is grouped.
//
// Element g is the last row of group g plus one, as torch._grouped_mm takes it. An end that is less than an earlier
// one, or than zero, counts as that one, and so gives an empty group. An end beyond [Shape.GroupedRows] counts as
// that size. The rows past the last end belong to no group: their values do not matter, and C's are not written.
func (s Shape) GroupEnds() Layout {
	return Layout{Type: Int32, Batch: 1, Rows: min(s.Groups, 1), Cols: s.Groups, LD: s.Groups}
}

// matricesIn returns the number of matrices in an operand. isPerGroup says whether it has one for each group.
func (s Shape) matricesIn(isPerGroup bool) int {
	if s.Groups > 0 && isPerGroup {
		return s.Groups
	}
	return max(s.Batch, 1)
}

func (s Shape) validateGroups() error {
	switch {
	case s.Groups == 0:
		return nil
	case s.Groups > MaxGroups:
		return invalid("Groups is %d, which is over the limit of %d", s.Groups, MaxGroups)
	case s.Batch > 1:
		return invalid("Batch is %d, but a grouped shape cannot also be a batch", s.Batch)
	case s.StrideB == Broadcast:
		return invalid("StrideB is a broadcast, but groups that share their weights are one plain GEMM")
	case s.TransA && s.TransB:
		return invalid("a grouped shape has the layout nt, nn or tn, and not tt")
	case s.GroupsDivideK() && s.Type.HasScales():
		return invalid("the type is %v, but groups that divide K, in the layout tn, cannot have scales", s.Type)
	case s.GroupedRows() > math.MaxInt32:
		return invalid("the groups divide %d rows, but their ends are 32-bit integers", s.GroupedRows())
	}
	return nil
}
