package gemm

import (
	"cmp"
	"fmt"
	"math"
	"strings"
)

// Scaling says which elements of an FP8 operand share a scale. A scale is an FP32 factor of those elements.
// The zero value means [PerTensor] for an FP8 operand, and is the only value that any other operand may have.
type Scaling uint8

// The scalings. A block at the edge of a matrix may be partial.
const (
	// PerTensor is one scale for the whole operand, even if it is a batch. Each group's B has its own, though.
	PerTensor Scaling = iota + 1
	// PerRow is one scale for each row of C if the operand is A, and for each column of C if it is B.
	// In a linear layer, that is one for each token, and one for each row of the weights.
	PerRow
	// Block1x128 is one scale for each 128 elements of K in each of A's M rows. It is for A only.
	Block1x128
	// Block128x128 is one scale for each square of 128×128 elements. It is for B only.
	Block128x128
)

// Whole is the side of a [Scaling.Block] that covers its whole axis.
const Whole = math.MaxInt

var scalings = [...]struct {
	name         string
	outer, depth int
	// operands lists those that may have the scaling.
	operands string
}{
	PerTensor:    {"tensor", Whole, Whole, "AB"},
	PerRow:       {"row", 1, Whole, "AB"},
	Block1x128:   {"1x128", 1, 128, "A"},
	Block128x128: {"128x128", 128, 128, "B"},
}

func (s Scaling) valid() bool { return s != 0 && int(s) < len(scalings) }

// Block returns the sides of the block of elements that share a scale. The outer side lies along M in A and along
// N in B, and the depth lies along K. Both are [Whole] for the zero value and for an unknown one.
func (s Scaling) Block() (outer, depth int) {
	if !s.valid() {
		return Whole, Whole
	}
	return scalings[s].outer, scalings[s].depth
}

// String returns "tensor", "row", "1x128" or "128x128".
func (s Scaling) String() string {
	if !s.valid() {
		return fmt.Sprintf("Scaling(%d)", uint8(s))
	}
	return scalings[s].name
}

// ParseScaling is the inverse of [Scaling.String]. It ignores case.
func ParseScaling(name string) (Scaling, error) {
	var names []string
	for s := PerTensor; s.valid(); s++ {
		if s.String() == strings.ToLower(name) {
			return s, nil
		}
		names = append(names, s.String())
	}
	return 0, invalid("scaling %q is none of %s", name, strings.Join(names, ", "))
}

// ScalesOfA returns the layout of A's scales, which has no rows unless A is FP8.
//
// It has a row for each block of K and a column for each block of M, whether or not A is transposed. So the scales
// of [Block1x128] are ⌈K/128⌉ rows of M, which is the layout that cuBLASLt and PyTorch take.
func (s Shape) ScalesOfA() Layout {
	return s.scales(s.A(), s.ScaleA, s.M, false)
}

// ScalesOfB returns the layout of B's scales, which has no rows unless B is FP8.
//
// Its rows and columns lie along the same axes as B's own. So with TransB, the scales of [Block128x128] are ⌈N/128⌉
// rows of ⌈K/128⌉, which is how checkpoints store them.
func (s Shape) ScalesOfB() Layout {
	return s.scales(s.B(), s.ScaleB, s.N, s.TransB)
}

// scales returns the layout of an operand's scales, which are packed. Each matrix of a batch has scales of its own,
// unless the operand is broadcast or scaled per tensor. Each group's matrix always has.
func (s Shape) scales(operand Layout, scaling Scaling, outerSize int, outerIsRows bool) Layout {
	if !operand.Type.HasScales() {
		return Layout{Type: F32, Batch: 1}
	}
	outer, depth := scaling.Block()
	rows, cols := countBlocks(s.K, depth), countBlocks(outerSize, outer)
	if outerIsRows {
		rows, cols = cols, rows
	}
	l := Layout{Type: F32, Batch: operand.Batch, Rows: rows, Cols: cols, LD: cols}
	isPerGroup := s.Groups > 0 && operand.Batch > 1
	if isPerGroup || operand.Stride != 0 && cmp.Or(scaling, PerTensor) != PerTensor {
		l.Stride = rows * cols
	}
	return l
}

// countBlocks returns ⌈size/side⌉, and cannot overflow for a side of [Whole].
func countBlocks(size, side int) int {
	if size <= 0 {
		return 0
	}
	return (size-1)/side + 1
}
