// Package gemm is the vocabulary of a matrix multiplication: its shape, types and epilogue.
//
// Matrices are row-major, and a [Shape] describes
//
//	C = act(alpha·op(A)·op(B) + beta·C + bias)
//
// where op(A) is M×K and op(B) is K×N. Alpha and beta are given with the operands, not here.
// The operands may also give a residual, which beta then multiplies in C's place.
// If A and B are FP8, each of their elements is first multiplied by its scale: see [Scaling].
// A grouped shape is several such products whose sizes only the device knows: see [Shape.Groups].
package gemm

import (
	"cmp"
	"errors"
	"fmt"
)

// ErrInvalidShape is wrapped by every error of this package.
var ErrInvalidShape = errors.New("invalid shape")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidShape, fmt.Sprintf(format, args...))
}

// Broadcast is the StrideA or StrideB that gives every product of a batch the same matrix.
const Broadcast = -1

// Shape is everything about a GEMM that decides which kernel is fastest.
// Only M, N, K and Type are needed: the other fields' zero values mean one packed, plain product.
type Shape struct {
	M, N, K int

	// Type is the element type of A, and of B unless TypeB is set.
	Type Type
	// Out is the element type of C and the bias. It is either F32 or the default, which is Type as stored.
	// For FP8 inputs it is BF16, which is the default, F16 or F32.
	Out Type

	// TransA says that A is stored K×M, and TransB that B is stored N×K, as a linear layer's
	// weights are.
	TransA, TransB bool

	// LDA, LDB and LDC are the leading dimensions: the elements from one stored row to the next.
	// Zero means that the rows are packed.
	LDA, LDB, LDC int

	// Batch is the number of products. Zero means one.
	Batch int
	// StrideA, StrideB and StrideC are the elements from one matrix of a batch to the next.
	// Zero means that the matrices are packed. StrideA and StrideB may also be [Broadcast].
	StrideA, StrideB, StrideC int

	Epilogue Epilogue

	// TypeB is the element type of B, if A has one FP8 type and B has the other.
	TypeB Type
	// ScaleA and ScaleB say how FP8 inputs are scaled. Zero means [PerTensor].
	ScaleA, ScaleB Scaling

	// Groups, if not zero, makes a grouped GEMM, such as the experts of a layer, with up to [MaxGroups] groups.
	// An operand says where each group's rows end: see [Shape.GroupEnds]. Each group has its own bias.
	//
	// In the layouts nt and nn, the groups divide the M rows of A and C. B has a matrix for each group, StrideB
	// apart, and each has its own scales.
	// In the layout tn, the groups divide the K rows of A and B. C has a matrix for each group, StrideC apart.
	Groups int
}

// A returns the layout of A as stored.
func (s Shape) A() Layout {
	return newLayout(s.Type, s.matricesIn(false), s.M, s.K, s.TransA, s.LDA, s.StrideA)
}

// B returns the layout of B as stored.
func (s Shape) B() Layout {
	return newLayout(cmp.Or(s.TypeB, s.Type), s.matricesIn(!s.TransA), s.K, s.N, s.TransB, s.LDB, s.StrideB)
}

// C returns the layout of C. It has N columns, or N/2 if the epilogue is [Epilogue.Gated].
func (s Shape) C() Layout {
	cols := s.N
	if s.Epilogue.Gated() {
		cols /= 2
	}
	return newLayout(cmp.Or(s.Out, s.defaultOut()), s.matricesIn(s.TransA), s.M, cols, false, s.LDC, s.StrideC)
}

func (s Shape) defaultOut() Type {
	if s.Type.HasScales() {
		return BF16
	}
	return s.Type.Stored()
}

// Bias returns the layout of the bias, which has no rows if the epilogue adds none. A batch shares one bias, but each
// group has its own.
func (s Shape) Bias() Layout {
	l := Layout{Type: s.C().Type, Batch: 1, Cols: s.N, LD: s.N}
	if s.Epilogue.HasBias() {
		l.Rows = 1
	}
	if s.Groups > 0 {
		l.Batch, l.Stride = s.Groups, l.Rows*l.LD
	}
	return l
}

func newLayout(t Type, batch, rows, cols int, transposed bool, ld, stride int) Layout {
	if transposed {
		rows, cols = cols, rows
	}
	l := Layout{Type: t.Stored(), Batch: batch, Rows: rows, Cols: cols, LD: cmp.Or(ld, cols)}
	switch {
	case stride == 0 || l.Batch == 1:
		l.Stride = rows * l.LD
	case stride == Broadcast:
		l.Stride = 0
	default:
		l.Stride = stride
	}
	return l
}

// Empty reports whether C has no elements, so that there is nothing to compute.
func (s Shape) Empty() bool { return s.M == 0 || s.N == 0 }

// FLOPs returns the floating-point operations of the whole batch's products.
func (s Shape) FLOPs() float64 {
	return 2 * float64(s.M) * float64(s.N) * float64(s.K) * float64(cmp.Or(s.Batch, 1))
}

// Canonical returns a valid shape with every default filled in, except that TypeB is zero unless it differs from Type.
// Two ways of writing one GEMM have equal canonical forms.
func (s Shape) Canonical() Shape {
	a, b, c := s.A(), s.B(), s.C()
	s.Out, s.Batch = c.Type, a.Batch
	s.LDA, s.LDB, s.LDC = a.LD, b.LD, c.LD
	s.StrideA, s.StrideB, s.StrideC = a.strideField(), b.strideField(), c.strideField()
	if s.TypeB == s.Type {
		s.TypeB = 0
	}
	if s.Type.HasScales() {
		s.ScaleA, s.ScaleB = cmp.Or(s.ScaleA, PerTensor), cmp.Or(s.ScaleB, PerTensor)
	}
	return s
}

// Layout is where the elements of one operand lie.
// Element (b, r, c) is at offset b·Stride + r·LD + c.
type Layout struct {
	Type              Type // as stored: never TF32
	Batch, Rows, Cols int
	LD, Stride        int // Stride is zero for a broadcast operand
}

// Span returns the number of elements from the operand's first to its last, padding included.
func (l Layout) Span() int {
	if l.Rows == 0 || l.Cols == 0 {
		return 0
	}
	return (l.Batch-1)*l.Stride + (l.Rows-1)*l.LD + l.Cols
}

// Bytes returns the least size of a buffer that holds the operand.
func (l Layout) Bytes() int { return (l.Span()*l.Type.Bits() + 7) / 8 }

// strideField returns Stride as a Shape holds it, where a broadcast is [Broadcast] and not zero.
func (l Layout) strideField() int {
	if l.Stride == 0 && l.Rows*l.LD != 0 {
		return Broadcast
	}
	return l.Stride
}
