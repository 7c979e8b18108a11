package cutlass

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

func (p *provider) loadLibrary() (err error) {
	p.library, err = kernels.LoadLibrary()
	if err != nil {
		return err
	}
	if err := p.loadCode(p.library.Probe); err != nil {
		return fmt.Errorf("the driver refuses the library of kernels: %w", err)
	}
	return nil
}

// loadCode makes a call that may load code into the GPU's memory. If memory is short, it releases the
// allocator's cache and calls again.
func (p *provider) loadCode(call func() error) error {
	return p.gpu.Memory().Retry(func() error { return p.gpu.Do(call) })
}

// buildHopper builds a kernel of sm90.cuh, which the shared library prepares and launches.
func (p *provider) buildHopper(shape gemm.Shape, k kernels.Kernel, c choice) (candidates.Kernel, error) {
	entry, err := p.library.Find(k.Instance)
	if err != nil {
		return candidates.Kernel{}, err
	}

	problem := p.problem(shape, c)
	kernel := candidates.Kernel{Alignment: k.Template.Alignment}
	err = p.loadCode(func() (err error) {
		kernel.Workspace, err = entry.Prepare(problem)
		return err
	})
	if errors.Is(err, kernels.ErrUnsupported) {
		return candidates.Kernel{}, candidates.ErrUnsupported
	}
	if err != nil {
		return candidates.Kernel{}, err
	}

	kernel.Launch = func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		arguments := operands(shape, stream, o, workspace)
		return p.gpu.Do(func() error { return entry.Launch(problem, &arguments) })
	}

	if c.pdl {
		return kernel, nil
	}
	withPDL := c
	withPDL.pdl = true
	kernel.Overlapped = candidatesOf(withPDL)
	// The order of the tiles matters only if they do not all run at once.
	if tiling(k, 1).Blocks(shape) > p.gpu.Properties().Multiprocessors {
		kernel.Neighbours = func(most int) []candidates.Candidate {
			all := candidatesOf(c.tileOrders()...)
			return all[:min(len(all), most)]
		}
	}
	return kernel, nil
}
