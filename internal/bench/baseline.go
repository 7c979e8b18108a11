package bench

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/unfused"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
)

// baselineWorkspace is the bytes of workspace that the baseline's cuBLASLt algorithms get.
const baselineWorkspace = cublaslt.Workspace

// errNoBaseline is returned if the baseline cannot run a shape, even a padded one.
var errNoBaseline = errors.New("no baseline")

// baseline provides the kernels that a program would run without gemmtune: those that cuBLASLt's heuristic
// suggests on a GPU, or the CPU candidates on the host.
type baseline struct {
	// pad returns the GEMM that the baseline runs in a canonical shape's place.
	pad func(gemm.Shape) (padded, error)
	// kernels returns the kernels for a shape from pad, with the default first. The caller must pass them to
	// releaseAll, even if there is an error.
	kernels func(gemm.Shape) ([]candidates.Kernel, error)
	// activator follows those kernels where the library lacks the epilogue.
	activator    *unfused.Activator
	closeLibrary func() error
}

func (b baseline) close() error { return errors.Join(b.activator.Close(), b.closeLibrary()) }

// build returns the GEMM that runs in a canonical shape's place, and its kernels. The caller must release them, even
// if there is an error.
func (b baseline) build(shape gemm.Shape) (padded, []candidates.Kernel, error) {
	if !unfused.Applies(shape) {
		target, err := b.pad(shape)
		if err != nil {
			return target, nil, err
		}
		kernels, err := b.kernels(target.shape)
		return target, kernels, err
	}

	target, kernels, err := b.build(unfused.InnerShape(shape))
	if err != nil {
		return target, kernels, err
	}
	target.shape.Epilogue, target.shape.LDC, target.shape.StrideC = shape.Epilogue, shape.LDC, shape.StrideC
	target.shape = target.shape.Canonical()
	follow, err := b.activator.For(target.shape)
	if err != nil {
		return target, kernels, err
	}
	for i := range kernels {
		kernels[i] = follow(kernels[i])
	}
	return target, kernels, nil
}

func openBaseline(dev device.Device, cublasltPath string) (baseline, error) {
	gpu, isGPU := dev.(*cuda.Device)
	if !isGPU {
		return baseline{
			pad:          func(shape gemm.Shape) (padded, error) { return unpadded(shape), nil },
			kernels:      cpuKernels,
			activator:    unfused.NewActivator(nil),
			closeLibrary: func() error { return nil },
		}, nil
	}

	handle, err := cublaslt.Open(gpu, cublasltPath)
	if err != nil {
		return baseline{}, fmt.Errorf("opening cuBLASLt to compare against: %w", err)
	}
	return baseline{
		pad: func(shape gemm.Shape) (padded, error) {
			return padForCuBLASLt(handle.Version(), gpu.Properties().Capability, shape)
		},
		kernels:      func(shape gemm.Shape) ([]candidates.Kernel, error) { return heuristicKernels(handle, shape) },
		activator:    unfused.NewActivator(gpu),
		closeLibrary: handle.Close,
	}, nil
}

// heuristicKernels queries cuBLASLt's heuristic as frameworks do, with every split-K reduction scheme allowed.
func heuristicKernels(handle *cublaslt.Handle, shape gemm.Shape) ([]candidates.Kernel, error) {
	matmul, err := handle.NewMatmul(shape)
	if err != nil {
		return nil, err
	}

	algos, err := matmul.Heuristic(baselineWorkspace, cublaslt.AnyReduction)
	if err != nil && !errors.Is(err, cublaslt.ErrNotSupported) {
		return nil, errors.Join(err, matmul.Close())
	}
	if len(algos) == 0 {
		return nil, errors.Join(fmt.Errorf("%w: cuBLASLt has no algorithm for this shape", errNoBaseline), matmul.Close())
	}

	var kernels []candidates.Kernel
	for _, algo := range algos {
		kernels = append(kernels, candidates.Kernel{
			Workspace: baselineWorkspace,
			Launch: func(stream *device.Stream, operands device.Operands, workspace device.Buffer) error {
				return matmul.Run(stream, &algo, operands, workspace)
			},
		})
	}
	kernels[0].Close = matmul.Close // the kernels share the matmul, so only one closes it
	return kernels, nil
}

func cpuKernels(shape gemm.Shape) ([]candidates.Kernel, error) {
	onCPU, err := cpu.Spec.Open(family.Config{})
	if err != nil {
		return nil, err
	}
	offers, offerErr := onCPU.Offer(shape)

	var kernels []candidates.Kernel
	for _, offer := range offers {
		kernel, err := onCPU.Build(shape, offer)
		if err != nil {
			return kernels, err
		}
		kernels = append(kernels, kernel)
	}
	return kernels, offerErr
}

func releaseAll(kernels []candidates.Kernel) (err error) {
	for _, kernel := range kernels {
		err = errors.Join(err, kernel.Release())
	}
	return err
}
