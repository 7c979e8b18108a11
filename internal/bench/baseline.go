package bench

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/native"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
)

// baseline is what a program would run without us: cuBLASLt, or on the host the CPU's candidates.
type baseline struct {
	// list returns the kernels for a shape, the default first. Release them, even with an error.
	list  func(gemm.Shape) ([]candidates.Kernel, error)
	close func() error
}

func openBaseline(dev device.Device, place string) (*baseline, error) {
	gpu, isGPU := dev.(*cuda.Device)
	if !isGPU {
		return &baseline{cpuList, func() error { return nil }}, nil
	}
	handle, err := cublaslt.Open(gpu, place)
	if err != nil {
		return nil, fmt.Errorf("opening the baseline: %w", err)
	}
	return &baseline{func(s gemm.Shape) ([]candidates.Kernel, error) { return heuristicList(handle, s) }, handle.Close}, nil
}

// heuristicList asks as frameworks do, with every way of splitting K allowed.
func heuristicList(handle *cublaslt.Handle, shape gemm.Shape) (list []candidates.Kernel, err error) {
	matmul, err := handle.NewMatmul(shape)
	if err != nil {
		return nil, err
	}
	algos, err := matmul.Heuristic(native.Workspace, cublaslt.ReduceInPlace|cublaslt.ReduceComputeType|cublaslt.ReduceOutputType)
	if err != nil || len(algos) == 0 {
		return nil, errors.Join(errors.New("cuBLASLt has no algorithm for it"), err, matmul.Close())
	}
	for _, algo := range algos {
		list = append(list, candidates.Kernel{
			Workspace: native.Workspace,
			Launch: func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
				return matmul.Run(stream, &algo, o, workspace)
			},
		})
	}
	list[0].Close = matmul.Close
	return list, nil
}

func cpuList(shape gemm.Shape) (list []candidates.Kernel, err error) {
	family := cpu.New()
	offers, err := family.Offer(shape)
	for _, offer := range offers {
		k, err := family.Build(shape, offer)
		if err != nil {
			return list, err
		}
		list = append(list, k)
	}
	return list, err
}

func release(list []candidates.Kernel) (err error) {
	for _, k := range list {
		err = errors.Join(err, k.Release())
	}
	return err
}
