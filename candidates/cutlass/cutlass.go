// Package cutlass offers the CUTLASS kernels of the embedded pack as candidates.
package cutlass

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
)

const (
	// alignment is the unit, in bytes, in which TMA moves rows.
	alignment = 16
	// maxSwappedTiles bounds the tiles that a swapped kernel may need to cover M. Each reads all of B.
	maxSwappedTiles = 4
	// maxDimension leaves room to round a dimension up to whole tiles in CUTLASS's 32-bit sizes.
	maxDimension = math.MaxInt32 - 1024
)

// New loads the kernels of a GPU's tier, and returns them as the family "cutlass".
func New(dev *cuda.Device) (candidates.Family, error) {
	capability := dev.Properties().Capability
	tier := capability.Tier()
	if tier == sm.Fallback {
		return nil, fmt.Errorf("there are no CUTLASS kernels for compute capability %v", capability)
	}
	library, err := kernels.Load(tier)
	if err != nil {
		return nil, err
	}
	return &family{dev, library, kernels.Variants(tier)}, nil
}

type family struct {
	device   *cuda.Device
	library  *kernels.Library
	variants []kernels.Variant
}

func (*family) Name() string      { return "cutlass" }
func (f *family) Version() string { return f.library.Version }

func (f *family) Offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	var offers []candidates.Candidate
	for _, v := range f.variants {
		if runs(v, shape) && (!v.Swapped || shape.M <= maxSwappedTiles*v.Tile.N) {
			offers = append(offers, candidates.Candidate{Name: v.Name()})
		}
	}
	return offers, nil
}

// runs reports whether a variant computes a shape correctly.
func runs(v kernels.Variant, s gemm.Shape) bool {
	return v.Type == s.Type && s.Out == s.Type && v.TransA == s.TransA && v.TransB == s.TransB &&
		s.Epilogue.Activation() == gemm.None &&
		s.K > 0 && max(s.M, s.N, s.K, s.Batch) <= maxDimension &&
		aligned(s.A()) && aligned(s.B()) && aligned(s.C())
}

func aligned(l gemm.Layout) bool {
	return (l.Cols|l.LD|l.Stride)*l.Type.Size()%alignment == 0
}

func (f *family) Build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	i := slices.IndexFunc(f.variants, func(v kernels.Variant) bool { return v.Name() == c.Name })
	if i < 0 || !runs(f.variants[i], shape) {
		return candidates.Kernel{}, candidates.ErrUnsupported
	}
	entry, err := f.library.Find(f.variants[i])
	if err != nil {
		return candidates.Kernel{}, err
	}
	problem := f.problem(shape)
	kernel := candidates.Kernel{Alignment: alignment}
	err = f.device.Do(func() (err error) {
		kernel.Workspace, err = entry.Prepare(problem)
		return err
	})
	if errors.Is(err, kernels.ErrUnsupported) {
		return candidates.Kernel{}, candidates.ErrUnsupported
	} else if err != nil {
		return candidates.Kernel{}, err
	}
	kernel.Launch = func(s device.Stream, o device.Operands, workspace device.Buffer) error {
		stream, err := cuda.AsStream(s)
		if err != nil {
			return err
		}
		operands := &kernels.Operands{
			A: o.A.Addr(), B: o.B.Addr(), C: o.C.Addr(), Workspace: workspace.Addr(), Stream: stream.Handle(),
			Alpha: o.Alpha(), Beta: o.Beta(),
		}
		if shape.Epilogue.HasBias() {
			operands.Bias = o.Bias.Addr()
		}
		return f.device.Do(func() error { return entry.Launch(problem, operands) })
	}
	return kernel, nil
}

func (f *family) problem(s gemm.Shape) *kernels.Problem {
	a, b, c := s.A(), s.B(), s.C()
	return &kernels.Problem{
		M: int64(s.M), N: int64(s.N), K: int64(s.K), Batch: int64(c.Batch),
		LDA: int64(a.LD), LDB: int64(b.LD), LDC: int64(c.LD),
		StrideA: int64(a.Stride), StrideB: int64(b.Stride), StrideC: int64(c.Stride),
		Multiprocessors: int64(f.device.Properties().Multiprocessors),
	}
}
