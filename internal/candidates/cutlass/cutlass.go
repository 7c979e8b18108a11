// Package cutlass offers the CUTLASS kernels of the embedded pack as candidates.
package cutlass

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

// New returns the family "cutlass". It loads the tier that suits the GPU, and any others given.
// For a tier that the GPU cannot run, it returns a [device.ErrUnsupported].
func New(dev *cuda.Device, others ...sm.Tier) (candidates.Family, error) {
	f := &family{device: dev, libraries: map[sm.Tier]*kernels.Library{}}
	for _, tier := range append([]sm.Tier{dev.Properties().Capability.Tier()}, others...) {
		if err := f.load(tier); err != nil {
			return nil, err
		}
	}
	return f, nil
}

type family struct {
	device    *cuda.Device
	libraries map[sm.Tier]*kernels.Library
	catalog   []kernels.Kernel
	versions  []string
}

func (f *family) load(tier sm.Tier) error {
	switch capability := f.device.Properties().Capability; {
	case tier == sm.Fallback:
		return fmt.Errorf("%w: compute capability %v has no CUTLASS kernels", device.ErrUnsupported, capability)
	case !capability.Runs(tier):
		return fmt.Errorf("%w: compute capability %v cannot run the %v kernels", device.ErrUnsupported, capability, tier)
	case f.libraries[tier] != nil:
		return nil
	}
	library, err := kernels.Load(tier)
	if err != nil {
		return err
	}
	if err := f.loading(library.Probe); err != nil {
		return fmt.Errorf("the driver refuses the %v kernels: %w", tier, err)
	}
	catalog, err := kernels.Catalog(tier)
	f.libraries[tier], f.catalog, f.versions = library, append(f.catalog, catalog...), append(f.versions, library.Version)
	return err
}

// loading makes a call that may load code into the GPU's memory.
func (f *family) loading(call func() error) error {
	return f.device.Memory().Retry(func() error { return f.device.Do(call) })
}

func (*family) Name() string      { return "cutlass" }
func (f *family) Version() string { return strings.Join(f.versions, "+") }

func (f *family) Offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	return offers(f.catalog, shape, f.device.Properties()), nil
}

// find returns the kernel of a choice, if they can run the shape.
func (f *family) find(c choice, shape gemm.Shape) (k kernels.Kernel, err error) {
	i := slices.IndexFunc(f.catalog, func(k kernels.Kernel) bool { return k.Name() == c.variant })
	if i < 0 || !matches(f.catalog[i], shape) {
		return k, fmt.Errorf("%w: there is no %s for it", candidates.ErrUnsupported, c.variant)
	}
	k = f.catalog[i]
	if reason := obstacle(k, shape, f.device.Properties()); reason != "" {
		return k, fmt.Errorf("%w: %s", candidates.ErrUnsupported, reason)
	}
	if c.splits > maxSplits(k, shape) || c.pdl && !k.Template.TMA {
		return k, fmt.Errorf("%w: the kernel cannot be launched as %v", candidates.ErrUnsupported, c)
	}
	return k, nil
}

func (f *family) Build(shape gemm.Shape, candidate candidates.Candidate) (candidates.Kernel, error) {
	c := parse(candidate.Name)
	k, err := f.find(c, shape)
	if err != nil {
		return candidates.Kernel{}, err
	}
	entry, err := f.libraries[k.Tier].Find(k.Variant)
	if err != nil {
		return candidates.Kernel{}, err
	}
	problem := f.problem(shape, c)
	kernel := candidates.Kernel{Alignment: k.Template.Alignment}
	err = f.loading(func() (err error) {
		kernel.Workspace, err = entry.Prepare(problem)
		return err
	})
	if errors.Is(err, kernels.ErrUnsupported) {
		return candidates.Kernel{}, candidates.ErrUnsupported
	} else if err != nil {
		return candidates.Kernel{}, err
	}
	kernel.Launch = func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		operands := &kernels.Operands{
			A: o.A.Addr(), B: o.B.Addr(), C: o.C.Addr(), Workspace: workspace.Addr(), Stream: stream.Handle(),
			Alpha: o.Alpha(), Beta: o.Beta(),
		}
		if shape.Epilogue.HasBias() {
			operands.Bias = o.Bias.Addr()
		}
		return f.device.Do(func() error { return entry.Launch(problem, operands) })
	}
	if k.Template.TMA && !c.pdl {
		overlapped := c
		overlapped.pdl = true
		kernel.Overlapped = candidatesOf(overlapped)
		if tiling(k, 1).Blocks(shape) > f.device.Properties().Multiprocessors { // or every tile runs at once, in no order
			kernel.Neighbours = func(most int) []candidates.Candidate {
				all := candidatesOf(c.reordered()...)
				return all[:min(len(all), most)]
			}
		}
	}
	return kernel, nil
}

func (f *family) problem(s gemm.Shape, how choice) *kernels.Problem {
	a, b, c := s.A(), s.B(), s.C()
	p := &kernels.Problem{
		M: int64(s.M), N: int64(s.N), K: int64(s.K), Batch: int64(c.Batch),
		LDA: int64(a.LD), LDB: int64(b.LD), LDC: int64(c.LD),
		StrideA: int64(a.Stride), StrideB: int64(b.Stride), StrideC: int64(c.Stride),
		Multiprocessors: int64(f.device.Properties().Multiprocessors), Splits: int64(how.splits),
		Raster: int64(how.raster), Swizzle: int64(how.swizzle),
	}
	if how.pdl {
		p.PDL = 1
	}
	return p
}
