package hopper

import (
	"math/bits"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// param mirrors the struct Params in src/params.cuh, which describes the fields.
type param struct {
	maps [3]cuda.TensorMap // of the tokens, the weights and C

	tokens, weights, slices, outputs int32
	order                            jobOrder

	log2Splits                    uint8
	multicast                     multicast
	tokensBatched, weightsBatched bool
	weightsReadOnce               bool
	weightsConstant               bool
	weightsScaledByRow            bool
	scalesChangeAlongK            bool
	hasTerms                      bool
	cPlain, cMapped, cRowsAligned bool

	weightsData                        uintptr
	weightsRowBytes, weightsBatchBytes int64
	tokenScales, weightScales          kernels.Scales
	c                                  kernels.Matrix
	addend, bias                       uintptr
	activation                         int64
	alpha, beta                        float32
	groups                             kernels.Groups
	interleaved                        interleavedParam

	_ [4]byte // the tensor maps align the struct to 64 bytes
}

// arguments is a launch's parameter, and the tensors from which its maps must still be encoded.
type arguments struct {
	param
	tensors [3]cuda.Tensor
}

// newArguments returns what a shape and a choice decide. That takes longer than the rest of a launch's work in Go,
// so it is done once, and each launch calls [arguments.bind] on a copy.
func newArguments(s gemm.Shape, c choice) arguments {
	g := kernels.NewScaledGemm(s, device.Operands{})
	b := s.B()
	jobsAlongM, _, _ := c.jobs(s)
	p := param{
		tokens:             int32(s.M),
		weights:            int32(s.N),
		slices:             int32(slicesOf(s)),
		outputs:            int32(s.C().Cols),
		order:              newJobOrder(s, c),
		log2Splits:         uint8(bits.TrailingZeros(uint(c.splits))),
		multicast:          c.multicast,
		tokensBatched:      s.StrideA != gemm.Broadcast && s.Groups == 0,
		weightsBatched:     s.StrideB != gemm.Broadcast && !s.GroupsDivideK(),
		weightsReadOnce:    jobsAlongM == 1 && s.StrideB != gemm.Broadcast,
		weightsScaledByRow: s.ScaleB == gemm.PerRow,
		scalesChangeAlongK: s.ScaleA == gemm.Block1x128 || s.ScaleB == gemm.Block128x128,
		hasTerms:           s.ScaleB == gemm.PerRow || s.Epilogue.HasBias(),
		cPlain:             s.C().Type.Bits() == 16 && (!formOf(s).gated || !c.tile.swapped()),
		cRowsAligned:       fitsTMA(s.C()),
		weightsRowBytes:    int64(b.LD * b.Type.Size()),
		weightsBatchBytes:  int64(b.Stride * b.Type.Size()),
		tokenScales:        g.ScalesA,
		weightScales:       g.ScalesB,
		c:                  g.C,
		activation:         g.Activation,
		groups:             kernels.NewGroups(s, device.Operands{}),
	}
	p.cMapped = p.cPlain && rowsStartAndEndAligned(s.C())
	if s.Groups > 0 {
		p.tokenScales.BatchStep = 0 // the kernel numbers the groups as it does a batch, but they share A
	}

	f := formOf(s)
	ofTokens, ofWeights := c.sharers()
	weightRows := c.tile.weights / ofWeights
	if f.gated {
		weightRows = c.tile.runWeights()
	}
	tokens := inputTensor(s.A(), c.tile.tokens/ofTokens, f.tokensTransposed)
	if f == interleavedNN {
		tokens = interleavedTensor(s.A(), c.tile.tokens/ofTokens)
		p.tokensBatched = false
		p.interleaved = interleavedParam{count: int32(s.Batch), step: int32(s.StrideA), depth: int32(s.K)}
	}
	return arguments{param: p, tensors: [...]cuda.Tensor{
		tokens,
		inputTensor(b, weightRows, f.weightsTransposed),
		outputTensor(s.C(), c.tile, f),
	}}
}

// bind fills in what the operands decide, and returns the tensors that need maps.
func (a *arguments) bind(o *device.Operands) []cuda.Tensor {
	a.alpha, a.beta = o.Alpha(), o.Beta()
	a.hasTerms = a.hasTerms || a.alpha != 1
	a.cPlain = a.cPlain && (a.cMapped || a.beta == 0)
	a.weightsData, a.weightsConstant = o.B.Addr(), o.ConstantB
	a.tokenScales.Data, a.weightScales.Data = o.ScaleA.Addr(), o.ScaleB.Addr()
	a.groups.Ends = o.GroupEnds.Addr()
	a.c.Data, a.addend, a.bias = o.C.Addr(), o.Addend().Addr(), kernels.AddrOrNull(o.Bias)

	a.tensors[0].Addr, a.tensors[1].Addr, a.tensors[2].Addr = o.A.Addr(), o.B.Addr(), o.C.Addr()
	if a.cMapped {
		return a.tensors[:]
	}
	return a.tensors[:2]
}

// rowsStartAndEndAligned reports whether TMA can store to a layout.
func rowsStartAndEndAligned(l gemm.Layout) bool {
	return fitsTMA(l) && l.Cols*l.Type.Size()%vectorBytes == 0
}

// inputTensor returns A or B as a tensor of bytes, whose box is one slice of some rows. If the operand is transposed,
// a slice takes several square boxes.
func inputTensor(l gemm.Layout, boxRows int, transposed bool) cuda.Tensor {
	if transposed {
		boxRows = sliceRows
	}
	size := l.Type.Size()
	t := cuda.Tensor{
		ElementBytes: 1, Batch: l.Batch, Rows: l.Rows, Cols: l.Cols * size,
		LD: l.LD * size, Stride: l.Stride * size, BoxRows: boxRows, BoxCols: sliceBytes,
	}
	if l.Stride == 0 { // a broadcast operand is one matrix
		t.Batch, t.Stride = 1, t.Rows*t.LD
	}
	return t
}

// outputTensor returns C as a tensor whose box is one warp's tokens, by as many of its outputs as divide them and
// fit in a swizzle.
func outputTensor(l gemm.Layout, t *tile, f form) cuda.Tensor {
	const maxBoxCols = 64
	tokens, outputs := warpRows, t.outputs(f)
	if t.swapped() {
		tokens, outputs = t.tokens, warpRows
	}
	return cuda.Tensor{
		ElementBytes: l.Type.Size(), Batch: l.Batch, Rows: l.Rows, Cols: l.Cols,
		LD: l.LD, Stride: l.Stride, BoxRows: tokens, BoxCols: largestPowerOfTwoIn(outputs, maxBoxCols),
	}
}
