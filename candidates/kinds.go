package candidates

// Kind names a kind of shape that is not dense. A dense shape has no groups, the type BF16, F16, F32 or TF32, and an epilogue
// of at most a bias and a ReLU or GELU.
//
// The meaning of a kind never grows. Whatever a later release adds, such as another type, scaling, epilogue or
// operand, gets a new kind. So a family is never given something that its author had not heard of.
type Kind string

// FP8 is the shapes whose A and B are [gemm.E4M3] or [gemm.E5M2], with the scalings [gemm.PerTensor], [gemm.PerRow],
// [gemm.Block1x128] and [gemm.Block128x128]. A kernel must apply the operands' ScaleA and ScaleB.
const FP8 Kind = "fp8"

// Grouped is the shapes that set [gemm.Shape.Groups], in the layouts nt, nn and tn. A kernel must read the operands'
// GroupEnds on the device, and stay inside the other operands whatever values it finds there.
const Grouped Kind = "grouped"

// SiLU is the shapes whose epilogue is [gemm.SiLU] or [gemm.BiasSiLU].
const SiLU Kind = "silu"

// SwiGLU is the shapes whose epilogue is [gemm.SwiGLU] or [gemm.BiasSwiGLU]. Their C has only N/2 columns.
const SwiGLU Kind = "swiglu"

// Extended is a family that understands more than dense shapes. Any other family is neither asked about such a
// shape, nor makes the shape's decision stale.
type Extended interface {
	Family
	// Kinds lists the other kinds of shape that the family understands. A shape that combines several kinds is
	// given to the family only if all of them are listed. The family still gets dense shapes, and can still
	// decline any shape.
	//
	// An engine calls Kinds once, when it opens, and fails to open if a kind is unknown.
	// Change the family's version when you add a kind, so that shapes of that kind are raced again.
	Kinds() []Kind
}
