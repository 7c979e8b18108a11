package device

import (
	"math/bits"

	"github.com/gemmtune/gemmtune/gemm"
)

// Operands are the matrices and scalars of one GEMM. Alpha is 1 and beta 0 until [Operands.Scaled]
// says otherwise.
type Operands struct {
	A, B, C Buffer
	// Bias is given exactly when the shape's epilogue has one.
	Bias Buffer
	// Workspace, if given, is used in place of the stream's. It is aligned to [Alignment], and no other
	// work uses it at the same time.
	Workspace Buffer

	scaled      bool
	alpha, beta float32
}

// Scaled returns the operands for C = alpha·A·B + beta·C.
// As in BLAS, C is not read if beta is zero, nor A and B if alpha is.
func (o Operands) Scaled(alpha, beta float32) Operands {
	o.scaled, o.alpha, o.beta = true, alpha, beta
	return o
}

// Alpha returns the factor of the product.
func (o Operands) Alpha() float32 {
	if !o.scaled {
		return 1
	}
	return o.alpha
}

// Beta returns the factor of C's old value.
func (o Operands) Beta() float32 { return o.beta }

// Alignment returns the largest power of two, up to [Alignment], that divides every address.
func (o Operands) Alignment() int {
	return 1 << bits.TrailingZeros(uint(o.A.Addr()|o.B.Addr()|o.C.Addr()|o.Bias.Addr()|Alignment))
}

// Validate returns an [ErrInvalidOperand] unless each buffer is large enough for a valid shape and
// aligned to its element, and neither C nor the workspace overlaps anything else. An operand's range
// runs from its first element to its last, padding included.
func (o Operands) Validate(dev Device, shape gemm.Shape) error {
	if o.Bias.Len() != 0 && !shape.Epilogue.HasBias() {
		return invalid("Bias is given, but the epilogue is %v", shape.Epilogue)
	}
	if shape.Empty() {
		return nil
	}
	a, b, c, bias := shape.A(), shape.B(), shape.C(), shape.Bias()
	const written = 2 // the first two
	all := [...]struct {
		name         string
		buffer       Buffer
		bytes, align int
	}{
		{"C", o.C, c.Bytes(), c.Type.Size()},
		{"Workspace", o.Workspace, o.Workspace.Len(), Alignment},
		{"A", o.A, a.Bytes(), a.Type.Size()},
		{"B", o.B, b.Bytes(), b.Type.Size()},
		{"Bias", o.Bias, bias.Bytes(), bias.Type.Size()},
	}
	for i, x := range all {
		if err := x.buffer.Holds(dev, x.name, x.bytes); err != nil {
			return err
		}
		if x.bytes > 0 && x.buffer.Addr()%uintptr(x.align) != 0 {
			return invalid("%s, at %#x, is not aligned to %d bytes", x.name, x.buffer.Addr(), x.align)
		}
		for _, out := range all[:min(i, written)] {
			start := max(x.buffer.Addr(), out.buffer.Addr())
			end := min(x.buffer.Addr()+uintptr(x.bytes), out.buffer.Addr()+uintptr(out.bytes))
			if start < end {
				return invalid("%s overlaps %s by %d bytes", out.name, x.name, end-start)
			}
		}
	}
	return nil
}
