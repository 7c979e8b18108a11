package autotune

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
	"github.com/gemmtune/gemmtune/internal/extent"
)

// launchers are a plan's kernels.
type launchers struct {
	// routes are its entrant, and then the other finalists, the fastest first, and then
	// one that realigns every operand.
	routes []*route
	// fallback takes any operands, and noProduct those with alpha zero.
	fallback, noProduct candidates.Kernel
}

// route is a candidate whose kernel is built when it is first needed.
type route struct {
	build func() (candidates.Kernel, error)

	kernel atomic.Pointer[candidates.Kernel]
	mu     sync.Mutex
	broken error
}

func (e *Engine) newRoute(shape gemm.Shape, entrant cache.Entrant) *route {
	return &route{build: func() (candidates.Kernel, error) { return e.build(shape, entrant) }}
}

// load remembers any failure but a shortage of memory.
func (r *route) load() (*candidates.Kernel, error) {
	if k := r.kernel.Load(); k != nil {
		return k, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if k := r.kernel.Load(); k != nil || r.broken != nil {
		return k, r.broken
	}
	k, err := r.build()
	if err == nil {
		r.kernel.Store(&k)
	} else if !errors.Is(err, device.ErrOutOfMemory) {
		r.broken = err
	}
	return r.kernel.Load(), err
}

// newPlan returns a plan whose kernels are released when no one can reach it, or else when the engine closes.
func (e *Engine) newPlan(o origin, entrant cache.Entrant) (*Plan, error) {
	l := &launchers{routes: []*route{e.newRoute(o.shape, entrant)}}
	for _, other := range e.finalists(o.decision) {
		if other != entrant && (o.decision.Shape == o.shape || roster.Travels(other)) {
			l.routes = append(l.routes, e.newRoute(o.shape, other))
		}
	}
	shape, emptySum := o.shape, o.shape
	emptySum.K = 0
	if e.backend.anyAddress != nil {
		l.routes = append(l.routes, &route{build: func() (candidates.Kernel, error) { return e.buildForAnyAddress(shape) }})
	}
	var errs [3]error
	_, errs[0] = l.routes[0].load()
	l.fallback, errs[1] = e.buildFallback(shape)
	l.noProduct, errs[2] = e.buildFallback(emptySum)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(fmt.Errorf("building %s: %w", entrant.FullName(), err), l.release())
	}
	p := &Plan{engine: e, origin: o, entrant: entrant, launchers: l, extents: extent.Of(o.shape)}
	e.live.Store(l, nil)
	runtime.AddCleanup(p, func(l *launchers) { go e.retire(l) }, l)
	return p, nil
}

func (e *Engine) retire(l *launchers) {
	if !e.calls.Enter() {
		return
	}
	defer e.calls.Leave()
	e.live.Delete(l)
	if err := l.release(); err != nil {
		e.options.Logger.Warn().Err(err).Msg("a forgotten plan's kernel cannot be released")
	}
}

// buildForAnyAddress returns the default for a shape's aligned form, behind copies of the operands.
func (e *Engine) buildForAnyAddress(shape gemm.Shape) (candidates.Kernel, error) {
	offers, err := e.backend.anyAddress.Offer(shape)
	for _, offer := range offers {
		if entrant := e.entrant(shape, e.backend.anyAddress.Name(), offer); entrant.Outcome == "" {
			if k, err := entrant.Build(); !errors.Is(err, candidates.ErrUnsupported) {
				return k, err
			}
		}
	}
	return candidates.Kernel{}, cmp.Or(err, candidates.ErrUnsupported)
}

func (e *Engine) buildFallback(shape gemm.Shape) (candidates.Kernel, error) {
	offers, err := e.backend.fallback.Offer(shape)
	if err != nil {
		return candidates.Kernel{}, err
	}
	return e.backend.fallback.Build(shape, offers[0])
}

func (l *launchers) release() error {
	err := errors.Join(l.fallback.Release(), l.noProduct.Release())
	for _, r := range l.routes {
		if k := r.kernel.Load(); k != nil {
			err = errors.Join(err, k.Release())
		}
	}
	return err
}
