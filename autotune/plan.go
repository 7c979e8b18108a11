package autotune

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// Source is where a plan's choice came from.
type Source string

// The sources. Later releases may add more.
const (
	Tuned   Source = "tuned"   // a race that this engine ran
	Cached  Source = "cached"  // the database
	Untuned Source = "untuned" // nothing was timed: see [Engine.DispatchUntimed] and [Plan.Unsettled]
)

// Plan is a shape with its kernel chosen. It is safe for concurrent use, on any streams of its
// device, until its engine closes.
type Plan struct {
	engine    *Engine
	shape     gemm.Shape
	source    Source
	decision  cache.Decision
	entrant   cache.Entrant
	unsettled error

	warm, detoured atomic.Bool

	// routes are the entrant, and then the other finalists, the fastest first, and then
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

func (e *Engine) newPlan(d cache.Decision, entrant cache.Entrant, source Source) (*Plan, error) {
	p := &Plan{engine: e, shape: d.Shape, source: source, decision: d, entrant: entrant}
	p.routes = []*route{e.newRoute(d.Shape, entrant)}
	for _, other := range e.succession(d) {
		if other.Outcome == cache.Finalist && other != entrant {
			p.routes = append(p.routes, e.newRoute(d.Shape, other))
		}
	}
	if e.backend.realign != nil {
		p.routes = append(p.routes, &route{build: func() (candidates.Kernel, error) { return e.buildForAnyAddress(d.Shape) }})
	}
	emptySum := d.Shape
	emptySum.K = 0
	var errs [3]error
	_, errs[0] = p.routes[0].load()
	p.fallback, errs[1] = e.buildFallback(d.Shape)
	p.noProduct, errs[2] = e.buildFallback(emptySum)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(fmt.Errorf("building %s: %w", entrant.FullName(), err), p.release())
	}
	e.plans.Store(p, nil)
	return p, nil
}

// buildForAnyAddress returns the default for a shape's aligned form, behind copies of the operands.
func (e *Engine) buildForAnyAddress(shape gemm.Shape) (candidates.Kernel, error) {
	offers, err := e.backend.realign.OfferForAnyAddress(shape)
	for _, offer := range offers {
		if entrant := e.entrant(shape, e.backend.realign.Name(), offer); entrant.Outcome == "" {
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

func (p *Plan) release() error {
	err := errors.Join(p.fallback.Release(), p.noProduct.Release())
	for _, r := range p.routes {
		if k := r.kernel.Load(); k != nil {
			err = errors.Join(err, k.Release())
		}
	}
	return err
}

// Workspace returns the bytes of scratch memory that the plan's kernel needs. They come from the
// stream, unless the operands bring their own.
func (p *Plan) Workspace() int {
	if len(p.routes) == 0 {
		return 0
	}
	return p.routes[0].kernel.Load().Workspace
}

// Shape returns the plan's shape, in canonical form.
func (p *Plan) Shape() gemm.Shape { return p.shape }

// Source says where the plan's choice came from.
func (p *Plan) Source() Source { return p.source }

// Winner returns the full name of the candidate that runs, or "" if C is empty.
func (p *Plan) Winner() string { return p.entrant.FullName() }

// Entrant returns the record of the candidate that runs. That is the decision's winner, unless this
// engine lacks or excludes it.
func (p *Plan) Entrant() cache.Entrant { return p.entrant }

// Decision returns the whole race behind the plan.
func (p *Plan) Decision() cache.Decision { return p.decision.Clone() }

// Unsettled returns why the plan's choice was not stored: [ErrNoisy], [ErrBudget], or a lack of
// memory. The plan is correct but may be slow. [Engine.Prepare] races it again, as will the next engine.
// For any other plan it returns nil.
func (p *Plan) Unsettled() error { return p.unsettled }
