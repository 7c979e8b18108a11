package direct

import (
	"errors"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// param mirrors the struct Params in src/params.cuh.
type param struct {
	gemm                  kernels.Gemm
	partials              uintptr
	endOfA, endOfB        uintptr
	across, down, splits  kernels.Divisor
	splitDepth, log2Lanes uint32
}

// newKernel returns the kernel that launches a choice, with no neighbours.
func newKernel(module *cuda.Module, shape gemm.Shape, c choice) (candidates.Kernel, error) {
	multiply, err := cuda.FindKernel[param](module, c.symbol(shape))
	if err != nil {
		return candidates.Kernel{}, err
	}
	if c.tile != nil {
		// The limit belongs to the kernel, which other choices share, so every choice sets the same one.
		if err := multiply.AllowSharedBytes(c.tile.mostSharedBytes(shape.Transposes())); err != nil {
			return candidates.Kernel{}, err
		}
	}
	addSplits, err := cuda.FindKernel[param](module, addSplitsSymbol)
	if err != nil {
		return candidates.Kernel{}, err
	}

	depth, splits := c.split(shape)
	byElements := param{
		across: kernels.NewDivisor(shape.N), down: kernels.NewDivisor(shape.M), splits: kernels.NewDivisor(splits),
		splitDepth: uint32(depth), log2Lanes: uint32(c.log2Lanes),
	}
	unbound := byElements
	if c.tile != nil {
		unbound.across, unbound.down = kernels.NewDivisor(ceilDiv(shape.N, c.tile.cols)), kernels.NewDivisor(ceilDiv(shape.M, c.tile.rows))
	}
	withoutBeta, withBeta := c.grid(shape, false), c.grid(shape, true)
	bytesOfA, bytesOfB := uintptr(shape.A().Bytes()), uintptr(shape.B().Bytes())
	launch := func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		p, grid := unbound, withoutBeta
		p.gemm, p.partials = kernels.NewGemm(shape, o), workspace.Addr()
		p.endOfA, p.endOfB = o.A.Addr()+bytesOfA, o.B.Addr()+bytesOfB
		if o.Beta() != 0 {
			grid = withBeta
		}
		if err := multiply.Launch(stream, grid, p); err != nil || splits == 1 {
			return err
		}
		p.across, p.down = byElements.across, byElements.down
		if err := addSplits.Launch(stream, c.gridToAddSplits(shape), p); err != nil {
			return errors.New(err.Error()) // whatever it was, it is no refusal now that a kernel has been enqueued
		}
		return nil
	}
	return candidates.Kernel{Launch: launch, Workspace: c.workspace(shape)}, nil
}

func (c choice) symbol(s gemm.Shape) string {
	if c.tile == nil {
		return dotSymbol(s.Type.Stored())
	}
	return c.tile.symbol(s.Type.Stored(), s.Transposes())
}

func (c choice) grid(s gemm.Shape, hasBeta bool) cuda.Grid {
	depth, splits := c.split(s)
	grid := cuda.Grid{Blocks: c.blocksPerSplit(s) * splits, Threads: dotThreads, PDL: c.pdl}
	if c.tile == nil {
		return grid
	}

	// A launch takes only the shared memory that it uses, so that more blocks fit on an SM if K is short.
	stagedAs := gemm.F32
	if !hasBeta && splits == 1 && s.Epilogue.Activation() == gemm.None {
		stagedAs = s.C().Type
	}
	stages := min(c.tile.stages, ceilDiv(depth, c.tile.depth))
	grid.Threads = c.tile.threads()
	grid.SharedBytes = max(stages*c.tile.stageBytes(s.Transposes()), c.tile.stagedBytes(stagedAs))
	return grid
}

// gridToAddSplits gives each warp about as many splits as it can load at once.
func (c choice) gridToAddSplits(s gemm.Shape) cuda.Grid {
	const splitsPerWarp = 8
	_, splits := c.split(s)
	warps := min(ceilDiv(splits, splitsPerWarp), warpThreads)
	return cuda.Grid{Blocks: ceilDiv(sums(s), warpThreads), Threads: warps * warpThreads, PDL: c.pdl}
}
