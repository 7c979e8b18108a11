// Package cutlass offers the CUTLASS kernels of the embedded pack as candidates.
package cutlass

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

type provider struct {
	gpu       *cuda.Device
	libraries map[sm.Tier]*kernels.Library
	catalog   []kernels.Kernel
}

func open(config family.Config) (family.Provider, error) {
	tiers := tiersOf(config.Target)
	catalog, err := catalogOf(tiers)
	if err != nil {
		return family.Provider{}, err
	}
	p := &provider{gpu: config.GPU, libraries: map[sm.Tier]*kernels.Library{}, catalog: catalog}
	for _, tier := range tiers {
		library, err := kernels.Load(tier)
		if err != nil {
			return family.Provider{}, err
		}
		if err := p.loadCode(library.Probe); err != nil {
			return family.Provider{}, fmt.Errorf("the driver refuses the %v kernels: %w", tier, err)
		}
		p.libraries[tier] = library
	}
	return family.Provider{Offer: p.offer, Build: p.build}, nil
}

// loadCode makes a call that may load code into the GPU's memory. If memory is short, it releases the
// allocator's cache and calls again.
func (p *provider) loadCode(call func() error) error {
	return p.gpu.Memory().Retry(func() error { return p.gpu.Do(call) })
}

func (p *provider) offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	return offers(p.catalog, shape, p.gpu.Properties()), nil
}

// find returns the kernel that a choice names, if the choice can run the shape.
func (p *provider) find(c choice, shape gemm.Shape) (kernels.Kernel, error) {
	i := slices.IndexFunc(p.catalog, func(k kernels.Kernel) bool { return k.Name() == c.kernel })
	if i < 0 || !matches(p.catalog[i], shape) {
		return kernels.Kernel{}, fmt.Errorf("%w: there is no %s for it", candidates.ErrUnsupported, c.kernel)
	}
	k := p.catalog[i]
	if reason := whyUnsupported(k, shape, p.gpu.Properties().SharedBytes); reason != "" {
		return kernels.Kernel{}, fmt.Errorf("%w: %s", candidates.ErrUnsupported, reason)
	}
	if c.splits > maxSplits(k, shape) || c.pdl && !k.Template.TMA {
		return kernels.Kernel{}, fmt.Errorf("%w: the kernel cannot be launched as %v", candidates.ErrUnsupported, c)
	}
	return k, nil
}

func (p *provider) build(shape gemm.Shape, candidate candidates.Candidate) (candidates.Kernel, error) {
	c := parse(candidate.Name)
	k, err := p.find(c, shape)
	if err != nil {
		return candidates.Kernel{}, err
	}
	entry, err := p.libraries[k.Tier].Find(k.Instance)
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
		operands := &kernels.Operands{
			A: o.A.Addr(), B: o.B.Addr(), C: o.C.Addr(), Residual: o.Addend().Addr(),
			Workspace: workspace.Addr(), Stream: stream.Handle(), Alpha: o.Alpha(), Beta: o.Beta(),
		}
		if shape.Epilogue.HasBias() {
			operands.Bias = o.Bias.Addr()
		}
		return p.gpu.Do(func() error { return entry.Launch(problem, operands) })
	}

	if !k.Template.TMA || c.pdl {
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

func (p *provider) problem(s gemm.Shape, how choice) *kernels.Problem {
	a, b, c := s.A(), s.B(), s.C()
	problem := &kernels.Problem{
		M: int64(s.M), N: int64(s.N), K: int64(s.K), Batch: int64(c.Batch),
		LDA: int64(a.LD), LDB: int64(b.LD), LDC: int64(c.LD),
		StrideA: int64(a.Stride), StrideB: int64(b.Stride), StrideC: int64(c.Stride),
		Multiprocessors: int64(p.gpu.Properties().Multiprocessors), Splits: int64(how.splits),
		Raster: int64(how.raster), Swizzle: int64(how.swizzle),
	}
	if how.pdl {
		problem.PDL = 1
	}
	return problem
}
