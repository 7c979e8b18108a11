package cutlass

import (
	"fmt"
	"math"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const reduceThreads = 256

// ampereLaunch is how a kernel of sm80.cuh runs one problem.
type ampereLaunch struct {
	params   kernels.TiledProblem // without the operands
	multiply cuda.Grid
	// reduce and workspace are zero unless K is split.
	reduce    cuda.Grid
	workspace int
}

// planAmpere divides a problem among blocks. It rounds each split of K up to whole tiles, which may leave fewer
// splits than the problem asks for.
func planAmpere(k kernels.Kernel, problem kernels.Problem) (ampereLaunch, error) {
	m, n, depth, batch := int(problem.M), int(problem.N), int(problem.K), int(problem.Batch)
	tilesM, tilesN := ceilDiv(m, k.Tile.M), ceilDiv(n, k.Tile.N)
	kPerSplit := ceilDiv(ceilDiv(depth, k.Tile.K), int(problem.Splits)) * k.Tile.K
	splits := ceilDiv(depth, kPerSplit)
	if tilesM*tilesN > math.MaxInt32/(batch*splits) {
		return ampereLaunch{}, fmt.Errorf("%w: it has more tiles than a grid has blocks", candidates.ErrUnsupported)
	}

	problem.Splits = int64(splits)
	launch := ampereLaunch{
		params:   kernels.TiledProblem{Problem: problem, TilesM: int32(tilesM), TilesN: int32(tilesN), KPerSplit: int32(kPerSplit)},
		multiply: cuda.Grid{Blocks: tilesM * tilesN * batch * splits, Threads: k.Threads(), SharedBytes: k.Resources.SmemBytes},
	}
	if splits > 1 {
		elements, perThread := batch*m*n, k.Template.Alignment/k.Type.Size()
		launch.reduce = cuda.Grid{Blocks: ceilDiv(elements/perThread, reduceThreads), Threads: reduceThreads}
		launch.workspace = splits * elements * gemm.F32.Size()
	}
	return launch, nil
}

// buildAmpere builds a kernel of sm80.cuh, which the driver loads from a fatbin.
func (p *provider) buildAmpere(shape gemm.Shape, k kernels.Kernel, c choice) (candidates.Kernel, error) {
	plan, err := planAmpere(k, *p.problem(shape, c))
	if err != nil {
		return candidates.Kernel{}, err
	}
	module, err := p.fatbins[k.Fatbin()].Load()
	if err != nil {
		return candidates.Kernel{}, err
	}
	multiply, err := cuda.FindKernel[kernels.TiledProblem](module, k.Symbol())
	if err != nil {
		return candidates.Kernel{}, err
	}
	reduce, err := cuda.FindKernel[kernels.TiledProblem](module, kernels.ReduceSymbol)
	if err != nil {
		return candidates.Kernel{}, err
	}

	launch := func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		params := plan.params
		params.Operands = operands(shape, stream, o, workspace)
		if err := multiply.Launch(stream, plan.multiply, params); err != nil || params.Splits == 1 {
			return err
		}
		return reduce.Launch(stream, plan.reduce, params)
	}
	kernel := candidates.Kernel{Launch: launch, Alignment: k.Template.Alignment, Workspace: plan.workspace}
	return kernel, multiply.AllowSharedBytes(k.Resources.SmemBytes)
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }
