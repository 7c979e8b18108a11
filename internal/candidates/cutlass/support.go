package cutlass

import (
	"fmt"
	"math"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/operand"
)

const (
	// maxDimension leaves room to round a dimension up to whole tiles without overflowing CUTLASS's 32-bit sizes.
	maxDimension = math.MaxInt32 - 1024
	// maxStrideBytes is the largest stride that a TMA descriptor can hold.
	maxStrideBytes = 1<<40 - 1
)

// matches reports whether a kernel was compiled for a shape's type and layout. An FP32 kernel also matches a TF32
// shape, because it is at least as precise.
func matches(k kernels.Kernel, s gemm.Shape) bool {
	return k.Type == s.Type.Stored() && k.TransA == s.TransA && k.TransB == s.TransB
}

// whyUnsupported returns the reason why a kernel that [matches] a shape cannot run it, or "" if it can.
func whyUnsupported(k kernels.Kernel, s gemm.Shape, maxSharedBytes int) string {
	switch {
	case !k.Resources.Fits(maxSharedBytes):
		return fmt.Sprintf("it needs %d bytes of shared memory, and a block may have %d",
			k.Resources.SmemBytes, maxSharedBytes)
	case s.Out != k.Type:
		return fmt.Sprintf("it has no %v output", s.Out)
	case s.K == 0 || max(s.M, s.N, s.K, s.Batch) > maxDimension:
		return fmt.Sprintf("its dimensions run from 1 to %d", maxDimension)
	}

	for _, o := range operand.Table {
		if !o.IsMatrix() {
			continue
		}
		if reason := whyLayoutUnsupported(k, o, o.Layout(s)); reason != "" {
			return reason
		}
	}
	return ""
}

// whyLayoutUnsupported returns the reason why a kernel cannot take one matrix in a layout, or "" if it can.
func whyLayoutUnsupported(k kernels.Kernel, o operand.Operand, l gemm.Layout) string {
	alignment := k.Template.Alignment
	aligned := func(elements int) bool { return elements*l.Type.Size()%alignment == 0 }
	// TMA can end a load at any element, but it stores only whole vectors.
	rowsMayEndAnywhere := k.Template.TMA && !o.Written

	switch {
	case !aligned(l.LD) || !aligned(l.Stride):
		return fmt.Sprintf("the rows of %s do not start on multiples of %d bytes", o.Name, alignment)
	case !rowsMayEndAnywhere && !aligned(l.Cols):
		return fmt.Sprintf("the rows of %s do not end on multiples of %d bytes", o.Name, alignment)
	case max(l.LD, l.Stride)*l.Type.Size() > maxStrideBytes:
		return fmt.Sprintf("a stride of %s is over 2^40 bytes", o.Name)
	}
	return ""
}
