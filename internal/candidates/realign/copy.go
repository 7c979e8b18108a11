package realign

import (
	_ "embed"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

//go:embed realign.cu
var source string

func recipes() []kernels.Recipe {
	fatbin := kernels.Fatbin{Name: name, Source: source, Archs: kernels.AllArchs}
	return []kernels.Recipe{fatbin.Recipe()}
}

// These constants must agree with realign.cu, whose kernel copies 16-bit units whatever the element type is.
const (
	threadsPerBlock   = 256
	vectorsPerThread  = 2
	unitBytes         = 2
	unitsPerVector    = vectorBytes / unitBytes
	maxMovesPerLaunch = 4
)

// move describes the copy of one operand. If the destination has more rows or columns than the source, the extra
// elements become zero. If it has fewer, the rest of the source is left out.
type move struct {
	from, to             device.Buffer
	fromLayout, toLayout gemm.Layout
}

// reversed returns the move that copies the other way.
func (m move) reversed() move {
	return move{from: m.to, fromLayout: m.toLayout, to: m.from, toLayout: m.fromLayout}
}

// copyFunc enqueues up to maxMovesPerLaunch moves on a stream. Tests supply one that runs on the host.
type copyFunc func(*device.Stream, []move) error

// copyParam mirrors the struct Copy in realign.cu, which documents its fields. The counts fit in 32 bits, because
// one side of every copy is scratch, whose size is bounded.
type copyParam struct {
	from, to                        kernels.Matrix
	span                            int64
	rowVectors, vectors, firstBlock uint32
}

// newCopyFunc returns a function that makes all of its moves in one launch of realign.cu's kernel. Each move gets
// its own run of thread blocks.
func newCopyFunc(module *cuda.Module) (copyFunc, error) {
	kernel, err := cuda.FindKernel[[maxMovesPerLaunch]copyParam](module, "realign")
	if err != nil {
		return nil, err
	}

	return func(stream *device.Stream, moves []move) error {
		var params [maxMovesPerLaunch]copyParam
		blocks := 0
		for i, m := range moves {
			params[i] = m.param(blocks)
			blocks += ceilDiv(int(params[i].vectors), threadsPerBlock*vectorsPerThread)
		}
		return kernel.Launch(stream, cuda.Grid{Blocks: blocks, Threads: threadsPerBlock}, params)
	}, nil
}

// param returns the kernel's parameter for a move whose thread blocks start at firstBlock.
func (m move) param(firstBlock int) copyParam {
	from, to := inUnits(m.fromLayout), inUnits(m.toLayout)

	// A row of the destination that starts inside a vector can touch one more vector than its length needs.
	rowVectors := ceilDiv(to.Cols, unitsPerVector)
	firstUnit := m.to.Addr() / unitBytes
	if firstUnit%unitsPerVector != 0 || !rowsStartAligned(to) {
		rowVectors++
	}

	return copyParam{
		from:       kernels.NewMatrix(m.from, from),
		to:         kernels.NewMatrix(m.to, to),
		span:       int64(from.Span()),
		rowVectors: uint32(rowVectors),
		vectors:    uint32(rowVectors * to.Rows * to.Batch),
		firstBlock: uint32(firstBlock),
	}
}

// inUnits returns a layout as the kernel sees it, in 16-bit units. A broadcast matrix becomes a batch of one, so
// that it is copied only once.
func inUnits(l gemm.Layout) gemm.Layout {
	unitsPerElement := l.Type.Size() / unitBytes
	l.Type = gemm.F16 // any 16-bit type would do
	l.Cols *= unitsPerElement
	l.LD *= unitsPerElement
	l.Stride *= unitsPerElement
	if l.Stride == 0 {
		l.Batch = 1
	}
	return l
}
