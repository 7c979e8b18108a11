package operand

import (
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Checker validates the operands of one shape before each launch, in constant time.
type Checker struct {
	empty bool
	// unwanted says why each operand must not be given. It has "" for those that the shape uses.
	unwanted [Count]string
	// needs has the buffers that are written first, and then those that are only read.
	needs   []need
	written int
}

// need is what a shape asks of one buffer.
type need struct {
	name             string
	operand          int // an index of Table, or workspace
	bytes, alignment int
}

// workspace stands for the one buffer that is no operand. The caller chooses its size.
const workspace = -1

// NewChecker returns the checker of a valid shape.
func NewChecker(shape gemm.Shape) *Checker {
	c := &Checker{empty: shape.Empty()}
	var written, read []need
	for i, o := range Table {
		if o.unwanted != nil {
			c.unwanted[i] = o.unwanted(shape)
		}
		if c.unwanted[i] != "" {
			continue
		}
		layout := o.Layout(shape)
		if o.Optional {
			layout = shape.C()
		}
		n := need{name: o.Name, operand: i, bytes: layout.Bytes(), alignment: layout.Type.Size()}
		if o.Written {
			written = append(written, n)
		} else {
			read = append(read, n)
		}
	}
	written = append(written, need{name: "Workspace", operand: workspace, alignment: device.Alignment})

	c.written = len(written)
	c.needs = slices.Concat(written, read)
	return c
}

// Check returns a [device.ErrInvalidOperand] unless each buffer is large enough and aligned to its element
// type, and no buffer that is written overlaps another. An operand's range runs from its first element to its
// last, padding included.
func (c *Checker) Check(dev device.Device, o *device.Operands) error {
	buffers := Buffers(o)
	for i := range buffers {
		if buffers[i].Len() != 0 && c.unwanted[i] != "" {
			return invalid("%s is given, but %s", Table[i].Name, c.unwanted[i])
		}
	}
	if err := c.checkBeta(o); err != nil || c.empty {
		return err
	}
	var starts, ends [Count + 1]uintptr
	for i := range c.needs {
		n := &c.needs[i]
		buffer, bytes := &o.Workspace, o.Workspace.Len()
		if n.operand != workspace {
			buffer, bytes = buffers[n.operand], n.bytes
		}
		if n.operand == Residual && buffer.Len() == 0 {
			continue
		}
		if err := buffer.Holds(dev, n.name, bytes); err != nil {
			return err
		}
		if n.operand == Residual && buffer.Addr() == o.C.Addr() {
			continue // it is added in place
		}
		starts[i], ends[i] = buffer.Addr(), buffer.Addr()+uintptr(bytes)
		if bytes > 0 && starts[i]&uintptr(n.alignment-1) != 0 {
			return invalid("%s, at %#x, is not aligned to %d bytes", n.name, starts[i], n.alignment)
		}
		for earlier := range min(i, c.written) {
			if start, end := max(starts[i], starts[earlier]), min(ends[i], ends[earlier]); start < end {
				return invalid("%s overlaps %s by %d bytes", c.needs[earlier].name, n.name, end-start)
			}
		}
	}
	return nil
}

// checkBeta refuses a beta that has nothing to multiply, and a residual whose beta has been forgotten.
func (c *Checker) checkBeta(o *device.Operands) error {
	if o.Beta() != 0 && c.unwanted[Residual] != "" {
		return invalid("beta is %g, but %s", o.Beta(), c.unwanted[Residual])
	}
	if o.Residual.Len() != 0 && o.Beta() == 0 && *o != o.Scaled(o.Alpha(), 0) {
		return invalid("Residual is given, but it would be ignored, because beta is zero until Scaled sets it")
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", device.ErrInvalidOperand, fmt.Sprintf(format, args...))
}
