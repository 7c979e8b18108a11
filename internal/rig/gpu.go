package rig

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/operand"
)

//go:embed rig.cu
var source string

const fatbinName = "rig"

// Recipe returns how to build the rig's kernels for the pack.
func Recipe() kernels.Recipe {
	return kernels.Fatbin{
		Name:   fatbinName,
		Source: source,
		Archs:  kernels.AllArchs,
		Expect: kernels.Expectation{Kernels: 1, Symbol: "reference", Instruction: "FFMA "},
	}.Recipe()
}

const (
	threads = 256
	// blocksEach fills a multiprocessor with blocks of that many threads.
	blocksEach = 8
	// referenceTile is the side of the reference kernel's tile.
	referenceTile = 64
	// slabWork is the multiply-adds that a multiprocessor does on the reference between looks at the
	// deadline: a few milliseconds' worth.
	slabWork = 1 << 28
	// sweepMultiple is how many times its size empties the cache, which does not evict strictly the oldest line.
	sweepMultiple = 2
	// scanUnit is the bytes that a thread of a scan reads at once.
	scanUnit = 16
)

// These mirror the structs in rig.cu.
type (
	randomizeParam struct {
		matrix    kernels.Matrix
		seed      uint64
		deviation float32
	}
	referenceParam struct {
		a, b      kernels.Matrix
		product   uintptr
		firstTile int64
	}
	compareParam struct {
		c, bias           kernels.Matrix
		product, findings uintptr
		activation        int64
		seed              uint64
		alpha, beta       float32
		tolerance         tolerance
	}
	scanParam struct {
		data     uintptr
		count    int64
		findings uintptr
	}
)

// gpu is the instruments of a GPU: the kernels of rig.cu.
type gpu struct {
	*stopwatch
	*lookout
	stream          *device.Stream
	multiprocessors int
	findings        device.Buffer
	owned           []func() error // how to release each thing, in the order of making

	randomizeKernel            cuda.Kernel[randomizeParam]
	referenceKernel            cuda.Kernel[referenceParam]
	compareKernel              cuda.Kernel[compareParam]
	straysKernel, digestKernel cuda.Kernel[scanParam]
}

func newGPU(dev *cuda.Device, stream *device.Stream) (*gpu, error) {
	g := &gpu{stream: stream, multiprocessors: dev.Properties().Multiprocessors}
	if err := g.load(dev); err != nil {
		return nil, errors.Join(fmt.Errorf("loading the checking kernels: %w", err), g.close())
	}
	return g, nil
}

func (g *gpu) load(dev *cuda.Device) error {
	module, err := kernels.LoadFatbin(dev, fatbinName)
	if err != nil {
		return err
	}
	g.own(module.Close)
	err = errors.Join(
		find(module, "randomize", &g.randomizeKernel), find(module, "reference", &g.referenceKernel),
		find(module, "compare", &g.compareKernel), find(module, "count_strays", &g.straysKernel),
		find(module, "digest", &g.digestKernel),
	)
	if err != nil {
		return err
	}
	if g.findings, err = g.stream.Alloc(binary.Size(findings{})); err != nil {
		return err
	}
	g.own(func() error { return g.stream.Free(g.findings) })
	if g.stopwatch, err = newStopwatch(dev, g.stream, module, g.own); err != nil {
		return err
	}
	g.lookout, err = newLookout(dev, g.stopwatch, module, g.own)
	return err
}

func find[P any](module *cuda.Module, name string, kernel *cuda.Kernel[P]) (err error) {
	*kernel, err = cuda.FindKernel[P](module, name)
	return err
}

func (g *gpu) own(release func() error) { g.owned = append(g.owned, release) }

func (g *gpu) close() (err error) {
	for _, release := range slices.Backward(g.owned) {
		err = errors.Join(err, release())
	}
	return err
}

// grid returns a launch whose threads stride over that many items.
func (g *gpu) grid(items int) cuda.Grid {
	return cuda.Grid{Blocks: min(items/threads+1, blocksEach*g.multiprocessors), Threads: threads}
}

func (g *gpu) randomize(_ context.Context, b device.Buffer, l gemm.Layout, seed uint64, deviation float32) error {
	return g.randomizeKernel.Launch(g.stream, g.grid(l.Span()), randomizeParam{kernels.NewMatrix(b, l), seed, deviation})
}

func (g *gpu) reference(ctx context.Context, s gemm.Shape, o device.Operands, product device.Buffer) error {
	problem, tiles := kernels.NewGemm(s, o), kernels.Tiles(s, referenceTile)
	slab := g.multiprocessors * max(blocksEach, slabWork/(referenceTile*referenceTile*max(s.K, referenceTile)))
	for first := 0; first < tiles; first += slab {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		grid := cuda.Grid{Blocks: min(slab, tiles-first), Threads: threads}
		if err := g.referenceKernel.Launch(g.stream, grid, referenceParam{problem.A, problem.B, product.Addr(), int64(first)}); err != nil {
			return err
		}
		if err := g.stream.Sync(); err != nil {
			return err
		}
	}
	return nil
}

func (g *gpu) compare(c comparison) (findings, error) {
	p := kernels.NewGemm(c.shape, c.operands)
	return g.collect(func() error {
		param := compareParam{p.C, p.Bias, c.product.Addr(), g.findings.Addr(), p.Activation, seedOf(operand.C), p.Alpha, p.Beta, c.tolerance}
		return errors.Join(g.compareKernel.Launch(g.stream, g.grid(c.shape.C().Span()), param), g.scan(g.straysKernel, c.guarded))
	})
}

func (g *gpu) digest(buffers ...device.Buffer) (uint64, error) {
	found, err := g.collect(func() (err error) {
		for _, b := range buffers {
			err = errors.Join(err, g.scan(g.digestKernel, b))
		}
		return err
	})
	return found.Digest, err
}

func (g *gpu) sweepBytes() int { return sweepMultiple * g.stream.Device().Info().CacheBytes }

// sweep ends with a spacer, to bring that one's own code and data back.
func (g *gpu) sweep(b device.Buffer) error { return errors.Join(g.scan(g.straysKernel, b), g.space()) }

func (g *gpu) scan(kernel cuda.Kernel[scanParam], b device.Buffer) error {
	count := b.Len() / scanUnit
	return kernel.Launch(g.stream, g.grid(count), scanParam{b.Addr(), int64(count), g.findings.Addr()})
}

// collect returns what the kernels that enqueue launches add to empty findings.
func (g *gpu) collect(enqueue func() error) (found findings, err error) {
	if err := g.stream.Fill(g.findings, 0); err != nil {
		return found, err
	}
	if err := enqueue(); err != nil {
		return found, err
	}
	data := make([]byte, g.findings.Len())
	if err := g.stream.Download(data, g.findings); err != nil {
		return found, err
	}
	_, err = binary.Decode(data, binary.LittleEndian, &found)
	return found, err
}
