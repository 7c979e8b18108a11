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
)

type provider struct {
	gpu     *cuda.Device
	catalog []kernels.Kernel
	// library has the TMA kernels, and is nil if the catalog has none.
	library *kernels.Library
	// fatbins have all the others, and are keyed by [kernels.Instance.Fatbin].
	fatbins map[string]*kernels.LazyFatbin
}

func open(config family.Config) (family.Provider, error) {
	catalog, err := catalogOf(config.Target)
	if err != nil {
		return family.Provider{}, err
	}
	p := &provider{gpu: config.GPU, catalog: catalog, fatbins: map[string]*kernels.LazyFatbin{}}
	for _, k := range catalog {
		if !k.InLibrary() {
			p.fatbins[k.Fatbin()] = kernels.NewLazyFatbin(p.gpu, k.Fatbin())
		}
	}
	if err := p.probe(); err != nil {
		return family.Provider{}, errors.Join(err, p.close())
	}
	return family.Provider{Offer: p.offer, Build: p.build, Close: p.close}, nil
}

// probe loads the library and one fatbin of each tier, so that a driver which refuses the code says so at once.
// It takes the fatbin for FP32 in the layout nn, which every tier has, and which is among the smallest.
func (p *provider) probe() error {
	if slices.ContainsFunc(p.catalog, kernels.Kernel.InLibrary) {
		if err := p.loadLibrary(); err != nil {
			return err
		}
	}
	for _, k := range p.catalog {
		if k.Type == gemm.F32 && !k.TransA && !k.TransB {
			if _, err := p.fatbins[k.Fatbin()].Load(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *provider) close() (err error) {
	for _, fatbin := range p.fatbins {
		err = errors.Join(err, fatbin.Close())
	}
	return err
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
	if k.InLibrary() {
		return p.buildHopper(shape, k, c)
	}
	return p.buildAmpere(shape, k, c)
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

func operands(shape gemm.Shape, stream *device.Stream, o device.Operands, workspace device.Buffer) kernels.Operands {
	result := kernels.Operands{
		A: o.A.Addr(), B: o.B.Addr(), C: o.C.Addr(), Residual: o.Addend().Addr(),
		Workspace: workspace.Addr(), Stream: stream.Handle(), Alpha: o.Alpha(), Beta: o.Beta(),
	}
	if shape.Epilogue.HasBias() {
		result.Bias = o.Bias.Addr()
	}
	return result
}
