package autotune

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// QuantizeA enqueues the conversion of source to the plan's FP8 type. It writes o.A and o.ScaleA as [Plan.Run] reads
// them, and uses no other operand.
//
// The source is BF16, F16 or F32, as sourceType says. It has the layout [gemm.Shape.A], with the leading dimension and
// the batch stride counted in its own elements. Padding is neither read nor written.
//
// Each scale is the largest finite magnitude in its block, divided by the FP8 type's largest value. It is at
// least 2⁻¹²⁶, so a block of zeros stays zero. Each element is multiplied by the reciprocal of its scale, and is
// rounded to the nearest FP8 value. A NaN or an infinity becomes NaN, and changes no scale and no other element.
// Every device gives the same bits.
//
// Like Run, QuantizeA checks its buffers, may be captured in a graph, and keeps any error for the stream's next Sync.
// It never waits for the device, and needs no workspace. If each matrix of a batch has scales of its own, the matrices
// must not share elements.
//
// For a grouped shape, QuantizeA converts all M rows, and does not read the groups' ends. So with [gemm.PerTensor],
// finite values in rows that belong to no group count towards the scale: set those rows to zero.
func (p *Plan) QuantizeA(stream *device.Stream, o device.Operands, source device.Buffer, sourceType gemm.Type) error {
	return p.inner.Quantize(stream, operand.A, &o, source, sourceType)
}

// QuantizeB is like [Plan.QuantizeA], but writes o.B and o.ScaleB from a source with the layout [gemm.Shape.B].
// The result does not depend on M, so weights that one plan has quantized serve the plans for any number of tokens.
// Each group's matrix gets scales of its own, even with [gemm.PerTensor].
//
// Sync the stream before the first Run that sets [device.Operands.ConstantB].
func (p *Plan) QuantizeB(stream *device.Stream, o device.Operands, source device.Buffer, sourceType gemm.Type) error {
	return p.inner.Quantize(stream, operand.B, &o, source, sourceType)
}
