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
// aligned to its element, and C overlaps no input.
func (o Operands) Validate(dev Device, shape gemm.Shape) error {
	if o.Bias.Len() != 0 && !shape.Epilogue.HasBias() {
		return invalid("Bias is given, but the epilogue is %v", shape.Epilogue)
	}
	if shape.Empty() {
		return nil
	}
	out := shape.C()
	if err := o.C.holdsLayout(dev, "C", out); err != nil {
		return err
	}
	for _, in := range [...]struct {
		name   string
		buffer Buffer
		layout gemm.Layout
	}{{"A", o.A, shape.A()}, {"B", o.B, shape.B()}, {"Bias", o.Bias, shape.Bias()}} {
		if err := in.buffer.holdsLayout(dev, in.name, in.layout); err != nil {
			return err
		}
		start := max(in.buffer.Addr(), o.C.Addr())
		end := min(in.buffer.Addr()+uintptr(in.layout.Bytes()), o.C.Addr()+uintptr(out.Bytes()))
		if start < end {
			return invalid("C overlaps %s by %d bytes", in.name, end-start)
		}
	}
	return nil
}

func (b Buffer) holdsLayout(dev Device, name string, l gemm.Layout) error {
	if err := b.Holds(dev, name, l.Bytes()); err != nil {
		return err
	}
	if b.Addr()%uintptr(l.Type.Size()) != 0 {
		return invalid("%s, at %#x, is not aligned to its %d-byte elements", name, b.Addr(), l.Type.Size())
	}
	return nil
}
