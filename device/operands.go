package device

import (
	"math/bits"
)

// Operands are the matrices and scalars of one GEMM. Alpha is 1 and beta 0 until [Operands.Scaled]
// says otherwise.
type Operands struct {
	A, B, C Buffer
	// Bias is given exactly when the shape's epilogue has one.
	Bias Buffer
	// Workspace, if given, is used in place of the stream's workspace. It must be aligned to [Alignment],
	// and no other work may use it at the same time.
	Workspace Buffer
	// ScaleA and ScaleB are given exactly when A and B are FP8. They hold FP32 values, in the layouts
	// [gemm.Shape.ScalesOfA] and [gemm.Shape.ScalesOfB].
	ScaleA, ScaleB Buffer
	// GroupEnds is given exactly when the shape is grouped. It holds each group's last row plus one, as int32 values:
	// see [gemm.Shape.GroupEnds]. Only the device reads it, so a captured graph serves any routing.
	GroupEnds Buffer
	// Residual, if given, is what beta multiplies in C's place, so that C is only written. It has C's layout and type.
	// It may be C itself, but must not overlap C in any other way. To add it as it is, call Scaled(1, 1).
	Residual Buffer
	// ConstantB promises that no kernel which may still be running writes B, as is so for a model's weights.
	// A kernel that uses programmatic dependent launch may then read B before the previous kernel has ended.
	ConstantB bool

	scaled      bool
	alpha, beta float32
}

// Scaled returns the operands for C = alpha·A·B + beta·C.
// As in BLAS, neither C nor Residual is read if beta is zero, and A, B and their scales are not read if alpha is zero.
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

// Beta returns the factor of [Operands.Addend].
func (o Operands) Beta() float32 { return o.beta }

// Addend returns the matrix that beta multiplies: Residual if it is given, and otherwise C.
func (o Operands) Addend() Buffer {
	if o.Residual.Len() != 0 {
		return o.Residual
	}
	return o.C
}

// Alignment returns the largest power of two, up to [Alignment], that divides every matrix's address.
// The scales and the groups' ends do not count: a kernel that needs them aligned beyond an element checks that for itself.
func (o Operands) Alignment() int {
	addresses := o.A.Addr() | o.B.Addr() | o.C.Addr() | o.Bias.Addr() | o.Residual.Addr()
	return 1 << bits.TrailingZeros(uint(addresses|Alignment))
}
