// Package extent checks the operands of a GEMM before its launch, in constant time.
package extent

import (
	"fmt"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Extents are what a shape asks of its operands, worked out once for many launches.
type Extents struct {
	empty    bool
	epilogue gemm.Epilogue
	operands [len(operandNames)]struct{ bytes, align int }
}

// operandNames has first those that are written.
var operandNames = [...]string{"C", "Workspace", "A", "B", "Bias"}

// Of returns those of a valid shape.
func Of(shape gemm.Shape) *Extents {
	e := &Extents{empty: shape.Empty(), epilogue: shape.Epilogue}
	for i, l := range [...]gemm.Layout{shape.C(), {}, shape.A(), shape.B(), shape.Bias()} {
		e.operands[i].bytes, e.operands[i].align = l.Bytes(), l.Type.Size()
	}
	return e
}

// Check returns a [device.ErrInvalidOperand] unless each buffer is large enough and aligned to its element,
// and neither C nor the workspace overlaps anything else. An operand's range runs from its first element
// to its last, padding included.
func (e *Extents) Check(dev device.Device, o *device.Operands) error {
	if o.Bias.Len() != 0 && !e.epilogue.HasBias() {
		return invalid("Bias is given, but the epilogue is %v", e.epilogue)
	}
	if e.empty {
		return nil
	}
	const workspace, written = 1, 2
	var starts, ends [len(operandNames)]uintptr
	for i, buffer := range [...]*device.Buffer{&o.C, &o.Workspace, &o.A, &o.B, &o.Bias} {
		name, bytes, align := operandNames[i], e.operands[i].bytes, e.operands[i].align
		if i == workspace {
			bytes, align = buffer.Len(), device.Alignment
		}
		if err := buffer.Holds(dev, name, bytes); err != nil {
			return err
		}
		starts[i], ends[i] = buffer.Addr(), buffer.Addr()+uintptr(bytes)
		if bytes > 0 && starts[i]&uintptr(align-1) != 0 {
			return invalid("%s, at %#x, is not aligned to %d bytes", name, starts[i], align)
		}
		for out := range min(i, written) {
			if start, end := max(starts[i], starts[out]), min(ends[i], ends[out]); start < end {
				return invalid("%s overlaps %s by %d bytes", operandNames[out], name, end-start)
			}
		}
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", device.ErrInvalidOperand, fmt.Sprintf(format, args...))
}
