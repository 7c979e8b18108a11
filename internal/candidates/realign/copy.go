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
	return []kernels.Recipe{kernels.Fatbin{Name: name, Source: source, Archs: kernels.AllArchs}.Recipe()}
}

// These match realign.cu.
const (
	threads     = 256
	vectorsEach = 2 // that a thread copies
	unitBytes   = 2
	maxMoves    = 4 // in one launch
)

// copyParam mirrors the struct in realign.cu. Its counts fit, because one side of a copy is scratch.
type copyParam struct {
	from, to                        kernels.Matrix
	span                            int64
	rowVectors, vectors, firstBlock uint32
}

// newCopyFunc returns a function that makes several moves in one launch of realign.cu's kernel.
func newCopyFunc(module *cuda.Module) (copyFunc, error) {
	kernel, err := cuda.FindKernel[[maxMoves]copyParam](module, "realign")
	if err != nil {
		return nil, err
	}
	return func(stream *device.Stream, moves []move) error {
		var params [maxMoves]copyParam
		blocks := 0
		for i, m := range moves {
			params[i] = m.param(blocks)
			blocks += ceilDiv(int(params[i].vectors), threads*vectorsEach)
		}
		return kernel.Launch(stream, cuda.Grid{Blocks: blocks, Threads: threads}, params)
	}, nil
}

func (m move) param(firstBlock int) copyParam {
	from, to := inUnits(m.fromLayout), inUnits(m.toLayout)
	rowVectors := ceilDiv(to.Cols, vector)
	if (int(m.to.Addr()/unitBytes)|to.LD|to.Stride)%vector != 0 {
		rowVectors++ // a row may start inside one
	}
	return copyParam{
		kernels.NewMatrix(m.from, from), kernels.NewMatrix(m.to, to), int64(from.Span()),
		uint32(rowVectors), uint32(rowVectors * to.Rows * to.Batch), uint32(firstBlock),
	}
}

// inUnits returns a layout in 16-bit elements, with a broadcast matrix only once.
func inUnits(l gemm.Layout) gemm.Layout {
	each := l.Type.Size() / unitBytes
	if l.Type, l.Cols, l.LD, l.Stride = gemm.F16, l.Cols*each, l.LD*each, l.Stride*each; l.Stride == 0 {
		l.Batch = 1
	}
	return l
}
