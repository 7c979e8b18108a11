package realign

import (
	"errors"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// As realign.cu fixes them.
const threads, vectorsEach, unitBytes = 256, 2, 2

// copyParam mirrors the struct in realign.cu. Its counts fit, because one side of a copy is scratch.
type copyParam struct {
	from, to                        kernels.Matrix
	span                            int64
	rowVectors, vectors, firstBlock uint32
}

// copier is the kernel that copies.
type copier struct {
	copy    copyFunc
	close   func() error
	version string
}

func loadCopier(dev *cuda.Device) (copier, error) {
	image, file, err := kernels.Unpack(kernels.Realign)
	if err != nil {
		return copier{}, err
	}
	module, err := dev.LoadModule(image)
	if err != nil {
		return copier{}, err
	}
	kernel, err := cuda.FindKernel[[operands]copyParam](module, "realign")
	if err != nil {
		return copier{}, errors.Join(err, module.Close())
	}
	return copier{close: module.Close, version: file.Version, copy: func(stream *device.Stream, moves []move) error {
		var params [operands]copyParam
		blocks := 0
		for i, m := range moves {
			params[i] = m.param(blocks)
			blocks += ceilDiv(int(params[i].vectors), threads*vectorsEach)
		}
		return kernel.Launch(stream, cuda.Grid{Blocks: blocks, Threads: threads}, params)
	}}, nil
}

func (m move) param(firstBlock int) copyParam {
	from, to := inUnits(m.fromLayout), inUnits(m.toLayout)
	rowVectors := ceilDiv(to.Cols, vector)
	if (int(m.to.Addr()/unitBytes)|to.LD|to.Stride)%vector != 0 {
		rowVectors++ // a row may start inside one
	}
	return copyParam{
		kernels.NewMatrix(m.from, from, false), kernels.NewMatrix(m.to, to, false), int64(from.Span()),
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
