package skinny

import (
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// param mirrors the struct Skinny in skinny.cu.
type param struct {
	tokens, weights input
	depth           int32
	blocksPerMatrix uint32

	c, addend, bias      uintptr
	cBatchStep, cRowStep int64
	alpha, beta          float32
	cElement, activation uint8
	swapped              bool
}

// input mirrors Skinny::Input.
type input struct {
	data                     uintptr
	batchStep, rowStep, rows int64
}

func newInput(l gemm.Layout) input {
	return input{batchStep: int64(l.Stride), rowStep: int64(l.LD), rows: int64(l.Rows)}
}

// newParam returns what a shape and a tile decide. Each launch adds its operands, by [param.with].
func newParam(shape gemm.Shape, t tile) param {
	g := kernels.NewGemm(shape, device.Operands{})
	p := param{
		tokens:          newInput(shape.A()),
		weights:         newInput(shape.B()),
		depth:           int32(shape.K),
		blocksPerMatrix: uint32(blocks(shape, t) / shape.Batch),
		cBatchStep:      g.C.BatchStep,
		cRowStep:        g.C.RowStep,
		cElement:        uint8(g.C.Element),
		activation:      uint8(g.Activation),
		swapped:         swapped(shape),
	}
	if p.swapped {
		p.tokens, p.weights = p.weights, p.tokens
	}
	return p
}

func (p param) with(o *device.Operands) param {
	p.tokens.data, p.weights.data = o.A.Addr(), o.B.Addr()
	if p.swapped {
		p.tokens.data, p.weights.data = p.weights.data, p.tokens.data
	}
	p.c, p.addend, p.bias = o.C.Addr(), o.Addend().Addr(), kernels.AddrOrNull(o.Bias)
	p.alpha, p.beta = o.Alpha(), o.Beta()
	return p
}
