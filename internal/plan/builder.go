package plan

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/inflight"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/quantize"
)

// ErrEngineClosed is returned by an engine, and by its plans, after it has been closed.
var ErrEngineClosed = fmt.Errorf("engine: %w", device.ErrClosed)

// Builder makes an engine's plans, and releases their kernels.
type Builder struct {
	Device    device.Device
	Catalog   *catalog.Catalog
	Quantizer *quantize.Quantizer
	// Calls are the engine's calls in progress. Each run of a plan counts as one.
	Calls  *inflight.Calls
	Logger *zerolog.Logger

	live sync.Map // the set of every *kernels that has not been released
}

// Choice is the candidates that a plan runs.
type Choice struct {
	Entrant cache.Entrant
	// Captured runs in Entrant's place on a stream that is being captured. It gives the same bits, and is often the
	// same candidate.
	Captured cache.Entrant
	// Alternatives are tried in order if Entrant cannot take some operands.
	Alternatives []cache.Entrant
}

// New returns a plan that runs the chosen candidates.
//
// The plan's kernels are released when the plan is garbage collected, or else by [Builder.Close].
func (b *Builder) New(shape gemm.Shape, origin Origin, choice Choice) (*Plan, error) {
	keepsOrder := b.Catalog.KeepsOrder(shape)
	routeOf := func(e cache.Entrant) *route {
		return &route{build: func() (candidates.Kernel, error) { return b.Catalog.Build(shape, e) }, onlyAsCompared: !keepsOrder(e)}
	}
	entrant := choice.Entrant
	k := &kernels{routes: []*route{routeOf(entrant)}}
	for _, e := range choice.Alternatives {
		k.routes = append(k.routes, routeOf(e))
	}
	if b.Catalog.BatchInvariant() {
		k.routes = append(k.routes, &route{build: func() (candidates.Kernel, error) { return b.Catalog.BuildReference(shape) }})
	}
	k.routes = append(k.routes, &route{build: func() (candidates.Kernel, error) { return b.Catalog.BuildAnyAlignment(shape) }})
	k.copyResidual = &route{build: func() (candidates.Kernel, error) {
		onlyBeta := shape
		onlyBeta.K, onlyBeta.Epilogue = 0, gemm.None
		return b.Catalog.BuildFallback(onlyBeta)
	}}
	if choice.Captured != entrant {
		k.captured = routeOf(choice.Captured)
	}
	if err := b.buildEssentials(k, shape); err != nil {
		return nil, errors.Join(fmt.Errorf("building %s: %w", entrant.FullName(), err), k.release())
	}
	b.preloadQuantizer(shape)

	p := &Plan{Origin: origin, Shape: shape, Entrant: entrant, builder: b, kernels: k, checker: operand.NewChecker(shape)}
	b.live.Store(k, nil)
	runtime.AddCleanup(p, func(k *kernels) { go b.release(k) }, k)
	return p, nil
}

// buildEssentials builds the kernels without which a plan could fail to run. The others are built on first use.
func (b *Builder) buildEssentials(k *kernels, shape gemm.Shape) (err error) {
	if _, err := k.routes[0].load(); err != nil {
		return err
	}
	if k.captured != nil {
		if _, err := k.captured.load(); err != nil {
			return err
		}
	}
	k.fallback, err = b.Catalog.BuildFallback(shape)
	if err != nil && !errors.Is(err, catalog.ErrNotInvariant) {
		return err
	}
	withoutProduct := shape
	withoutProduct.K = 0
	k.epilogueOnly, err = b.Catalog.BuildFallback(withoutProduct)
	return err
}

// Empty returns the plan of a shape whose C has no elements. It validates its operands and launches nothing.
func (b *Builder) Empty(shape gemm.Shape) *Plan {
	b.preloadQuantizer(shape)
	return &Plan{Origin: Origin{Source: Untuned}, Shape: shape, builder: b, checker: operand.NewChecker(shape)}
}

// release frees the kernels of a plan that has been garbage collected.
func (b *Builder) release(k *kernels) {
	if !b.Calls.Enter() {
		return // Close releases them
	}
	defer b.Calls.Leave()
	b.live.Delete(k)
	if err := k.release(); err != nil {
		b.Logger.Warn().Err(err).Msg("a forgotten plan's kernel cannot be released")
	}
}

// Close releases the kernels of every plan that is left, and the quantizer's.
// The engine's calls and streams must have finished.
func (b *Builder) Close() (err error) {
	for k := range b.live.Range {
		err = errors.Join(err, k.(*kernels).release())
	}
	return errors.Join(err, b.Quantizer.Close())
}
