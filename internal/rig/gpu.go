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

// Recipe returns the recipe from which the pack's builder compiles rig.cu.
func Recipe() kernels.Recipe {
	return kernels.Fatbin{
		Name:    fatbinName,
		Source:  source,
		Headers: kernels.Sources("fp8.cuh"),
		Archs:   kernels.AllArchs,
		Expect:  kernels.Expectation{Kernels: 1, Symbol: "reference", Instruction: "FFMA "},
	}.Recipe()
}

const (
	// threadsPerBlock is the block size of every kernel in rig.cu that has more than one thread.
	threadsPerBlock = 256
	// blocksPerSM is how many of those blocks fill an SM.
	blocksPerSM = 8
	// referenceTile is the number of rows, and of columns, that one block of the reference kernel computes.
	referenceTile = 64
	// referenceWorkPerSM is how many multiply-adds each SM does in one launch of the reference kernel. They take a
	// few milliseconds.
	referenceWorkPerSM = 1 << 28
	// backgroundReferenceDivisor shortens those launches in the background, where the program may have to wait for one.
	backgroundReferenceDivisor = 4
	// flushCacheMultiple is how much an L2 flush reads, as a multiple of the cache's size. Reading the size once is
	// not enough, because the cache does not always evict its oldest line.
	flushCacheMultiple = 2
	// scanVectorBytes is how many bytes a thread of the kernels count_strays and digest reads at once.
	scanVectorBytes = 16
)

// singleThread is the grid of the kernels that only poll.
var singleThread = cuda.Grid{Blocks: 1, Threads: 1}

// These types have the layouts of Randomize, Reference, Compare and Scan in rig.cu.
type (
	randomizeParam struct {
		matrix kernels.Matrix
		seed   uint64
		values distribution
	}
	referenceParam struct {
		a, b             kernels.Matrix
		scalesA, scalesB kernels.Scales
		product          uintptr
		firstTile        int64
	}
	compareParam struct {
		c, bias           kernels.Matrix
		product, findings uintptr
		activation        int64
		seed              uint64
		firstIndex        int64
		alpha, beta       float32
		tolerance         tolerance
	}
	scanParam struct {
		data     uintptr
		count    int64
		findings uintptr
	}
)

// gpuOps implements [deviceOps] with the kernels of rig.cu. The methods for timing are in timer.go, and those that
// detect other work are in probe.go.
type gpuOps struct {
	*timer
	*prober
	stream   *device.Stream
	smCount  int
	findings device.Buffer // the device's copy of a [findings]
	cleanups cleanups

	randomizeKernel   cuda.Kernel[randomizeParam]
	referenceKernel   cuda.Kernel[referenceParam]
	compareKernel     cuda.Kernel[compareParam]
	countStraysKernel cuda.Kernel[scanParam]
	digestKernel      cuda.Kernel[scanParam]
}

// cleanups holds the function that releases each resource, in the order in which the resources were created.
type cleanups []func() error

func (c *cleanups) add(release func() error) { *c = append(*c, release) }

func newGPUOps(dev *cuda.Device, stream *device.Stream) (*gpuOps, error) {
	g := &gpuOps{stream: stream, smCount: dev.Properties().Multiprocessors}
	if err := g.load(dev); err != nil {
		return nil, errors.Join(fmt.Errorf("loading the checking kernels: %w", err), g.close())
	}
	return g, nil
}

// load loads the kernels and creates the resources that they use. If it fails, close releases those that exist.
func (g *gpuOps) load(dev *cuda.Device) error {
	module, err := kernels.LoadFatbin(dev, fatbinName)
	if err != nil {
		return err
	}
	g.cleanups.add(module.Close)

	err = errors.Join(
		findKernel(module, "randomize", &g.randomizeKernel),
		findKernel(module, "reference", &g.referenceKernel),
		findKernel(module, "compare", &g.compareKernel),
		findKernel(module, "count_strays", &g.countStraysKernel),
		findKernel(module, "digest", &g.digestKernel),
	)
	if err != nil {
		return err
	}

	g.findings, err = g.stream.Alloc(binary.Size(findings{}))
	if err != nil {
		return err
	}
	g.cleanups.add(func() error { return g.stream.Free(g.findings) })

	g.timer, err = newTimer(dev, g.stream, module, &g.cleanups)
	if err != nil {
		return err
	}
	g.prober, err = newProber(dev, g.timer, module, &g.cleanups)
	return err
}

// findKernel stores the module's kernel of the given name in *kernel.
func findKernel[P any](module *cuda.Module, name string, kernel *cuda.Kernel[P]) (err error) {
	*kernel, err = cuda.FindKernel[P](module, name)
	return err
}

func (g *gpuOps) close() (err error) {
	for _, release := range slices.Backward(g.cleanups) {
		err = errors.Join(err, release())
	}
	return err
}

// gridFor returns the grid for a kernel that visits the given number of items in a grid-stride loop.
func (g *gpuOps) gridFor(items int) cuda.Grid {
	return cuda.Grid{Blocks: min(items/threadsPerBlock+1, blocksPerSM*g.smCount), Threads: threadsPerBlock}
}

func (g *gpuOps) randomize(_ context.Context, b device.Buffer, l gemm.Layout, seed uint64, values distribution) error {
	param := randomizeParam{matrix: kernels.NewMatrix(b, l), seed: seed, values: values}
	return g.randomizeKernel.Launch(g.stream, g.gridFor(l.Span()), param)
}

// reference computes the product in short launches, and waits after every few milliseconds of them, so that it can
// stop or yield.
func (g *gpuOps) reference(ctx context.Context, p *pacer, parts []operand.Part, product device.Buffer) error {
	queued := 0.0 // in units of one wait's work
	for _, part := range parts {
		problem := kernels.NewGemm(part.Shape, part.Operands)
		param := referenceParam{
			a: problem.A, b: problem.B, product: productOf(part, product).Addr(),
			scalesA: kernels.NewScales(part.Operands.ScaleA, part.ScalesOfA),
			scalesB: kernels.NewScales(part.Operands.ScaleB, part.ScalesOfB),
		}
		tiles, tilesPerWait := kernels.Tiles(part.Shape, referenceTile), g.referenceTilesPerWait(part.Shape, p)

		for first := 0; first < tiles; first += tilesPerWait {
			if queued == 0 {
				if err := p.yield(ctx); err != nil {
					return err
				}
			}
			grid := cuda.Grid{Blocks: min(tilesPerWait, tiles-first), Threads: threadsPerBlock}
			param.firstTile = int64(first)
			if err := g.referenceKernel.Launch(g.stream, grid, param); err != nil {
				return err
			}
			queued += float64(grid.Blocks) / float64(tilesPerWait)
			if queued >= 1 {
				if err := g.stream.Sync(); err != nil {
					return err
				}
				queued = 0
			}
		}
	}
	return g.stream.Sync()
}

func (g *gpuOps) referenceTilesPerWait(s gemm.Shape, p *pacer) int {
	workPerTile := referenceTile * referenceTile * max(s.K, referenceTile)
	tilesPerSM := max(blocksPerSM, referenceWorkPerSM/workPerTile)
	if p.background {
		tilesPerSM /= backgroundReferenceDivisor
	}
	return g.smCount * tilesPerSM
}

// compare runs two kernels. The first checks each element of a part and then poisons it. Any word in or around C that
// is still not poison was written out of bounds, and the second kernel counts those words.
func (g *gpuOps) compare(c comparison) (findings, error) {
	return g.collectFindings(func() error {
		for _, part := range c.parts {
			problem := kernels.NewGemm(part.Shape, part.Operands)
			param := compareParam{
				c:          problem.C,
				bias:       problem.Bias,
				product:    productOf(part, c.product).Addr(),
				findings:   g.findings.Addr(),
				activation: problem.Activation,
				seed:       seedOfC(part),
				firstIndex: int64(part.FirstOfProduct),
				alpha:      problem.Alpha,
				beta:       problem.Beta,
				tolerance:  c.tolerance,
			}
			if err := g.compareKernel.Launch(g.stream, g.gridFor(part.Shape.C().Span()), param); err != nil {
				return err
			}
		}
		return g.launchScan(g.countStraysKernel, c.cWithGuards)
	})
}

func (g *gpuOps) digest(buffers ...device.Buffer) (uint64, error) {
	found, err := g.collectFindings(func() (err error) {
		for _, b := range buffers {
			err = errors.Join(err, g.launchScan(g.digestKernel, b))
		}
		return err
	})
	return found.Digest, err
}

func (g *gpuOps) flushBytes() int { return flushCacheMultiple * g.stream.Device().Info().CacheBytes }

// flushL2 reads the buffer with the kernel count_strays, which writes nothing when it finds only poison. The flush
// evicts the spacer's code and data too, so one launch of the spacer follows to bring them back.
func (g *gpuOps) flushL2(b device.Buffer) error {
	scanErr := g.launchScan(g.countStraysKernel, b)
	spacerErr := g.launchSpacer()
	return errors.Join(scanErr, spacerErr)
}

// launchScan enqueues a kernel that reads a whole buffer and adds to g.findings.
func (g *gpuOps) launchScan(kernel cuda.Kernel[scanParam], b device.Buffer) error {
	vectors := b.Len() / scanVectorBytes
	param := scanParam{data: b.Addr(), count: int64(vectors), findings: g.findings.Addr()}
	return kernel.Launch(g.stream, g.gridFor(vectors), param)
}

// collectFindings zeroes g.findings, calls enqueue to launch the kernels that add to it, and downloads the result.
func (g *gpuOps) collectFindings(enqueue func() error) (found findings, err error) {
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
