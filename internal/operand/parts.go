package operand

import (
	"encoding/binary"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Part is a GEMM that is not grouped: one group of a grouped GEMM, or else the whole of any other.
type Part struct {
	// Group is zero for a whole GEMM.
	Group    int
	Shape    gemm.Shape
	Operands device.Operands
	// ScalesOfA and ScalesOfB must be used in place of the shape's own layouts of scales. A group's scales of A are
	// some columns of a wider matrix, which a shape cannot express.
	ScalesOfA, ScalesOfB Steps
	// FirstOfProduct is the index of the part's first element in the whole product, if that is packed.
	FirstOfProduct int
}

// Parts divides a GEMM at the groups' ends, which may have any values: see [gemm.Shape.GroupEnds].
// It leaves out the groups that have no element of C.
func Parts(s gemm.Shape, o device.Operands, ends []int32) []Part {
	whole := Part{Shape: s, Operands: o}
	whole.ScalesOfA, whole.ScalesOfB = ScaleSteps(s)
	if s.Groups == 0 {
		return []Part{whole}
	}

	var parts []Part
	first := 0
	for group, end := range ends {
		rows := max(min(int(end), s.GroupedRows())-first, 0)
		if rows > 0 || s.GroupsDivideK() {
			parts = append(parts, whole.group(group, first, rows))
		}
		first += rows
	}
	return parts
}

// group returns the part that has some of a whole grouped GEMM's rows.
func (p Part) group(group, first, rows int) Part {
	s := p.Shape.Canonical()
	p.Group, p.Shape = group, s
	p.Shape.Groups, p.Shape.StrideA, p.Shape.StrideB, p.Shape.StrideC = 0, 0, 0, 0

	starts := [Count]int{A: first * s.LDA, Bias: group * s.N} // in elements
	if s.GroupsDivideK() {
		p.Shape.K, p.FirstOfProduct = rows, group*s.M*s.N
		starts[B], starts[C] = first*s.LDB, group*s.StrideC
	} else {
		p.Shape.M, p.FirstOfProduct = rows, first*s.N
		starts[B], starts[C] = group*s.StrideB, first*s.LDC
		starts[ScaleA], starts[ScaleB] = p.ScalesOfA.Offset(0, first, 0), p.ScalesOfB.Offset(group, 0, 0)
	}
	starts[Residual] = starts[C]

	p.Operands.GroupEnds = device.Buffer{}
	for i, buffer := range Buffers(&p.Operands) {
		start := min(starts[i]*Table[i].Layout(s).Type.Size(), buffer.Len())
		*buffer = buffer.Slice(start, buffer.Len())
	}
	return p
}

// HostEnds returns the groups' ends of a GEMM on the host device. There are none unless the shape is grouped.
func HostEnds(s gemm.Shape, o device.Operands) []int32 {
	ends := make([]int32, s.Groups)
	_, _ = binary.Decode(o.GroupEnds.Bytes(), binary.NativeEndian, ends) // validation has seen that they are all there
	return ends
}
