package unfused

import (
	"errors"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// vectorBytes is the size of a vector load or store.
const vectorBytes = 16

// InnerShape returns the GEMM that comes before a shape's activation. For SiLU it writes C itself. For SwiGLU it writes
// all N columns to the workspace, in rows that start aligned.
func InnerShape(shape gemm.Shape) gemm.Shape {
	if shape.Epilogue.Gated() {
		shape.LDC, shape.StrideC = roundUp(shape.N, vectorBytes/shape.C().Type.Size()), 0
	}
	shape.Epilogue &= gemm.Bias
	return shape.Canonical()
}

func roundUp(x, multiple int) int { return (x + multiple - 1) / multiple * multiple }

// Activator has the elementwise kernel of one device. It is safe for concurrent use.
type Activator struct {
	gpu    *cuda.Device // nil on the host device
	fatbin *kernels.LazyFatbin
}

// NewActivator returns the activator of a GPU, or of the host device if that is nil. It loads nothing yet.
func NewActivator(gpu *cuda.Device) *Activator {
	return &Activator{gpu, kernels.NewLazyFatbin(gpu, name)}
}

// Close unloads the kernel.
func (a *Activator) Close() error { return a.fatbin.Close() }

// activateFunc enqueues the activation, from the inner GEMM's output to the operands' C.
type activateFunc func(stream *device.Stream, product device.Buffer, o device.Operands) error

// For returns a function that turns a kernel of a shape's [InnerShape] into a kernel of the shape.
func (a *Activator) For(shape gemm.Shape) (func(inner candidates.Kernel) candidates.Kernel, error) {
	activate, err := a.activation(shape)
	if err != nil {
		return nil, err
	}
	productBytes := 0
	if shape.Epilogue.Gated() {
		productBytes = roundUp(InnerShape(shape).C().Bytes(), device.Alignment)
	}

	return func(inner candidates.Kernel) candidates.Kernel {
		launch := func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
			innerOperands := o
			if productBytes > 0 {
				innerOperands.C = workspace.Slice(0, productBytes)
			}
			if err := inner.Launch(stream, innerOperands, workspace.Slice(productBytes, workspace.Len())); err != nil {
				return err
			}
			if err := activate(stream, innerOperands.C, o); err != nil {
				return errors.New(err.Error()) // whatever it was, it is no refusal now that C may have been written
			}
			return nil
		}
		return candidates.Kernel{
			Launch: launch, Workspace: productBytes + inner.Workspace, Alignment: inner.Alignment, Close: inner.Close,
		}
	}, nil
}

func (a *Activator) activation(shape gemm.Shape) (activateFunc, error) {
	if a.gpu == nil {
		return activateOnHost(shape), nil
	}
	module, err := a.fatbin.Load()
	if err != nil {
		return nil, err
	}
	return activateOnGPU(module, a.gpu.Properties().Multiprocessors, shape)
}
