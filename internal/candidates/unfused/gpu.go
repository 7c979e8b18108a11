package unfused

import (
	_ "embed"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

//go:embed unfused.cu
var source string

func recipes() []kernels.Recipe {
	fatbin := kernels.Fatbin{
		Name:    name,
		Source:  source,
		Headers: kernels.Sources("groups.cuh"),
		Archs:   kernels.AllArchs,
		Expect:  kernels.Expectation{Kernels: 3, Symbol: "activate_", Instruction: `MUFU\.EX2`},
	}
	return []kernels.Recipe{fatbin.Recipe()}
}

const (
	threads = 256
	// mostBlocksPerSM lets a thread take several vectors of a large matrix, so that it reads the groups' ends less often.
	mostBlocksPerSM = 64
)

// param mirrors the struct Elementwise in unfused.cu.
type param struct {
	from, to         kernels.Matrix
	groups           kernels.Groups
	gated, byVectors bool
}

func activateOnGPU(module *cuda.Module, multiprocessors int, shape gemm.Shape) (activateFunc, error) {
	from, to := InnerShape(shape).C(), shape.C()
	kernel, err := cuda.FindKernel[param](module, "activate_"+to.Type.String())
	if err != nil {
		return nil, err
	}

	return func(stream *device.Stream, product device.Buffer, o device.Operands) error {
		p := param{from: kernels.NewMatrix(product, from), to: kernels.NewMatrix(o.C, to), gated: shape.Epilogue.Gated()}
		if !shape.GroupsDivideK() {
			p.groups = kernels.NewGroups(shape, o)
		}
		// The bitwise OR of some numbers is a multiple of a power of two only if all of them are.
		steps := (to.Cols | to.LD | to.Stride | from.LD | from.Stride) * to.Type.Size()
		p.byVectors = (uintptr(steps)|product.Addr()|o.C.Addr())%vectorBytes == 0

		items := to.Batch * to.Rows * to.Cols
		if p.byVectors {
			items /= vectorBytes / to.Type.Size()
		}
		blocks := min(roundUp(items, threads)/threads, mostBlocksPerSM*multiprocessors)
		return kernel.Launch(stream, cuda.Grid{Blocks: blocks, Threads: threads}, p)
	}, nil
}
