// Package skinny offers kernels for a GEMM with one short side, as in decoding. They read the long
// operand once, at the speed of memory, on every multiprocessor.
package skinny

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// Family is the family "skinny". It implements [candidates.Family].
type Family struct {
	module  *cuda.Module
	version string
	gpu     gpu
}

// param mirrors the struct in skinny.cu.
type param struct {
	gemm            kernels.Gemm
	tokens, weights kernels.Matrix
	swapped         int64
}

// New loads the kernels on a GPU. Before compute capability 8.0, it returns a [device.ErrUnsupported].
func New(dev *cuda.Device) (*Family, error) {
	if c := dev.Properties().Capability; !c.AtLeast(8, 0) {
		return nil, fmt.Errorf("%w: compute capability %v has no skinny kernels", device.ErrUnsupported, c)
	}
	image, file, err := kernels.Unpack(kernels.Skinny)
	if err != nil {
		return nil, err
	}
	f := &Family{version: file.Version, gpu: gpu{multiprocessors: dev.Properties().Multiprocessors}}
	if f.module, err = dev.LoadModule(image); err != nil {
		return nil, fmt.Errorf("loading the skinny kernels: %w", err)
	}
	kernel, err := cuda.FindKernel[param](f.module, kernels.SkinnyTiles[0].Symbol(gemm.BF16))
	if err == nil {
		f.gpu.pdl, err = kernel.BuiltForPDL()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Close unloads the kernels. Call it once.
func (f *Family) Close() error { return f.module.Close() }

// Name implements [candidates.Family].
func (*Family) Name() string { return "skinny" }

// Version implements [candidates.Family].
func (f *Family) Version() string { return f.version }

// Offer implements [candidates.Family].
func (f *Family) Offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	if reason := obstacle(shape); reason != "" {
		return []candidates.Candidate{{Declined: reason}}, nil
	}
	return candidatesOf(f.gpu.offers(shape)), nil
}

func candidatesOf(choices []choice) (all []candidates.Candidate) {
	for _, c := range choices {
		all = append(all, candidates.Candidate{Name: c.String()})
	}
	return all
}

// Build implements [candidates.Family].
func (f *Family) Build(shape gemm.Shape, candidate candidates.Candidate) (candidates.Kernel, error) {
	all := f.gpu.choices(shape)
	i := slices.IndexFunc(all, func(c choice) bool { return c.String() == candidate.Name })
	if i < 0 {
		return candidates.Kernel{}, fmt.Errorf("%w: there is no %s for it", candidates.ErrUnsupported, candidate.Name)
	}
	c := all[i]
	kernel, err := cuda.FindKernel[param](f.module, c.tile.Symbol(shape.Type))
	if err != nil {
		return candidates.Kernel{}, err
	}
	grid := cuda.Grid{Blocks: blocks(shape, c.tile), Threads: c.warps * warpThreads, SharedBytes: c.sharedBytes(), PDL: c.pdl}
	neighbours := func(most int) []candidates.Candidate {
		others := f.gpu.neighbours(shape, c)
		return candidatesOf(others[:min(len(others), most)])
	}
	launch := func(stream *device.Stream, o device.Operands, _ device.Buffer) error {
		p := param{gemm: kernels.NewGemm(shape, o), tokens: kernels.NewMatrix(o.A, shape.A(), false), weights: kernels.NewMatrix(o.B, shape.B(), false)}
		if swapped(shape) {
			p.tokens, p.weights, p.swapped = p.weights, p.tokens, 1
		}
		return kernel.Launch(stream, grid, p)
	}
	return candidates.Kernel{Launch: launch, Alignment: vectorBytes, Neighbours: neighbours, Overlapped: candidatesOf(f.gpu.overlapped(c))}, nil
}
