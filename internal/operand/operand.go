// Package operand is the table of a GEMM's operands. Validation, stream ordering, a race's scratch memory,
// borrowing and realigning all loop over it, so none of them lists the operands itself.
package operand

import (
	"slices"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// The operands' indices in [Table], and in every array that has an entry for each operand.
// The operands that are only read come first.
const (
	A = iota
	B
	Bias
	ScaleA
	ScaleB
	GroupEnds
	Residual
	C
	Count
)

// Axis is one of a GEMM's three dimensions.
type Axis int

// The axes. NoAxis stands for the single row of a vector, and for both sides of what is never cut into pieces by itself.
const (
	M Axis = iota
	N
	K
	NoAxis
)

// Operand is one row of the table.
type Operand struct {
	// Name is the operand's field in [device.Operands].
	Name string
	// Written says that a GEMM writes the operand. It only reads the others.
	Written bool
	// Optional says that a launch may give the operand or not, whatever its shape. If it is given, it has C's layout.
	Optional bool
	// Layout returns where the operand's elements lie. It has no rows if the shape does not need the operand.
	Layout func(gemm.Shape) gemm.Layout
	// Strides returns the shape's fields for the operand's leading dimension and batch stride.
	// It is nil for the operands that are always packed.
	Strides func(*gemm.Shape) (ld, stride *int)

	// unwanted returns why a shape cannot be given the operand, or "". It is nil if every shape has the operand.
	unwanted func(gemm.Shape) string
	// rows and cols are the operand's axes in the product. A transposed operand is stored the other way round.
	rows, cols Axis
	transposed func(gemm.Shape) bool
}

// Table describes every operand.
var Table = [Count]Operand{
	A: {
		Name: "A", Layout: gemm.Shape.A, rows: M, cols: K,
		Strides:    func(s *gemm.Shape) (ld, stride *int) { return &s.LDA, &s.StrideA },
		transposed: func(s gemm.Shape) bool { return s.TransA },
	},
	B: {
		Name: "B", Layout: gemm.Shape.B, rows: K, cols: N,
		Strides:    func(s *gemm.Shape) (ld, stride *int) { return &s.LDB, &s.StrideB },
		transposed: func(s gemm.Shape) bool { return s.TransB },
	},
	Bias: {
		Name: "Bias", Layout: gemm.Shape.Bias, rows: NoAxis, cols: N, unwanted: whyNoBias,
	},
	ScaleA: {
		Name: "ScaleA", Layout: gemm.Shape.ScalesOfA, rows: NoAxis, cols: NoAxis, unwanted: whyNoScales,
	},
	ScaleB: {
		Name: "ScaleB", Layout: gemm.Shape.ScalesOfB, rows: NoAxis, cols: NoAxis, unwanted: whyNoScales,
	},
	GroupEnds: {
		Name: "GroupEnds", Layout: gemm.Shape.GroupEnds, rows: NoAxis, cols: NoAxis, unwanted: whyNoGroups,
	},
	Residual: {
		Name: "Residual", Optional: true, rows: NoAxis, cols: NoAxis, unwanted: whyNoResidual,
		Layout: func(s gemm.Shape) gemm.Layout { return gemm.Layout{Type: s.C().Type, Batch: 1} },
	},
	C: {
		Name: "C", Layout: gemm.Shape.C, rows: M, cols: N, Written: true,
		Strides: func(s *gemm.Shape) (ld, stride *int) { return &s.LDC, &s.StrideC },
	},
}

func whyNoBias(s gemm.Shape) string {
	if s.Epilogue.HasBias() {
		return ""
	}
	return "the epilogue is " + s.Epilogue.String()
}

func whyNoScales(s gemm.Shape) string {
	if s.Type.HasScales() {
		return ""
	}
	return "the type " + s.Type.String() + " has no scales"
}

func whyNoGroups(s gemm.Shape) string {
	if s.Groups > 0 {
		return ""
	}
	return "the shape is not grouped"
}

func whyNoResidual(s gemm.Shape) string {
	if s.Epilogue.Gated() {
		return "the epilogue " + s.Epilogue.String() + " has no term that beta could multiply"
	}
	return ""
}

// Buffers returns the field that holds each operand. It would be a column of the table, but a call through a
// function value would move the operands to the heap on every launch.
func Buffers(o *device.Operands) [Count]*device.Buffer {
	return [...]*device.Buffer{
		A: &o.A, B: &o.B, Bias: &o.Bias, ScaleA: &o.ScaleA, ScaleB: &o.ScaleB, GroupEnds: &o.GroupEnds,
		Residual: &o.Residual, C: &o.C,
	}
}

// IsMatrix reports whether the operand has a leading dimension and a batch stride, as A, B and C do.
func (o Operand) IsMatrix() bool { return o.Strides != nil }

// Axes returns the axes along which the operand's stored rows and columns are numbered.
func (o Operand) Axes(s gemm.Shape) (rows, cols Axis) {
	if o.transposed != nil && o.transposed(s) {
		return o.cols, o.rows
	}
	return o.rows, o.cols
}

// Layouts returns the layout of each operand.
func Layouts(s gemm.Shape) (layouts [Count]gemm.Layout) {
	for i, o := range Table {
		layouts[i] = o.Layout(s)
	}
	return layouts
}

// Contiguous reports whether some operand is contiguous along an axis. The size of such an axis decides
// whether that operand's rows end aligned.
func Contiguous(s gemm.Shape, axis Axis) bool {
	for _, o := range Table {
		if _, cols := o.Axes(s); cols == axis {
			return true
		}
	}
	return false
}

// Elements returns how many distinct elements a layout has. Padding does not count, and a broadcast matrix
// counts once. The result is a float, because a broadcast operand's plain count can overflow an int.
func Elements(l gemm.Layout) float64 {
	return min(float64(l.Span()), float64(l.Batch)*float64(l.Rows)*float64(l.Cols))
}

// AccessBuffers is the memory behind the result of [Access]. A caller keeps it on its stack.
type AccessBuffers [Count + 1]device.Buffer

var firstWritten = slices.IndexFunc(Table[:], func(o Operand) bool { return o.Written })

// Access returns what a GEMM reads and writes, by which a stream orders it behind other streams' work.
func Access(o *device.Operands, backing *AccessBuffers) device.Access {
	buffers := Buffers(o)
	for i := range buffers {
		backing[i] = *buffers[i]
	}
	backing[Count] = o.Workspace
	return device.Access{Reads: backing[:firstWritten], Writes: backing[firstWritten:]}
}
