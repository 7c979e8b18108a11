package autotune

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// checkFunc reports whether an entrant computes a shape correctly.
type checkFunc func(cache.Entrant) bool

// borrow returns a plan from another shape's decision, or nil. It takes the first finalist that pays and
// applies, or else the shape's own default. A caller's candidate must pass the check, if there is one.
func (e *Engine) borrow(shape gemm.Shape, o origin, check checkFunc) *Plan {
	if o.shape = shape; o.source != Stale && o.source != Untuned {
		o.source = Borrowed
	}
	offers := race.Abandon(e.entrants(shape)).Ranking
	for _, finalist := range e.finalists(o.decision) {
		if !lookup.Pays(o.decision, finalist, shape) {
			continue
		}
		if entrant, lent := lend(finalist, offers, check); lent {
			if plan, err := e.newPlan(o, entrant); err == nil {
				return plan
			}
		}
	}
	plan, _ := e.defaultPlan(o, offers) // whatever is tried next meets the error again
	return plan
}

// lend returns what may run in a finalist's place on a shape with some offers, if anything may.
func lend(finalist cache.Entrant, offers []cache.Entrant, check checkFunc) (cache.Entrant, bool) {
	switch {
	case roster.Travels(finalist):
		return finalist, true
	case !roster.Has(finalist.Family):
		return finalist, check != nil && check(finalist)
	}
	// If the wrapping was the gain, this shape's own choice can run inside it.
	for _, offer := range offers {
		if offer.Outcome == cache.Unreached && roster.Alike(offer, finalist) {
			return offer, true
		}
	}
	return cache.Entrant{}, false
}

// passes reports whether a family offers a candidate for a shape too, and it gives the right result.
func (e *Engine) passes(ctx context.Context, shape gemm.Shape, entrant cache.Entrant) bool {
	offers, _ := offersOf(e.backend.family(entrant.Family), shape)
	i := slices.IndexFunc(offers, func(c candidates.Candidate) bool { return c.Name == entrant.Name && c.Params == entrant.Params })
	if i < 0 || e.turn.acquire(ctx) != nil {
		return false
	}
	defer e.turn.release()
	return e.withScratch(ctx, shape, rig.Method{WarmCache: true}, func(scratch *rig.Scratch) error {
		fault, err := checkEntrant(ctx, scratch, e.entrant(shape, entrant.Family, offers[i]), func(candidates.Kernel) {})
		return cmp.Or(fault, err)
	}) == nil
}

// lenderFor returns the shape to race on a miss. A program that has met one next to this is varying some
// size, so that size is raced at the end of its bucket, which then serves the rest.
func (e *Engine) lenderFor(shape gemm.Shape, h lookup.Holdings) gemm.Shape {
	if len(h.Own) > 0 || e.options.NoBorrow || e.options.Force {
		return shape
	} else if len(h.Lenders) > 0 {
		return h.Lenders[0].Shape
	}
	adjoins := func(other gemm.Shape) bool { return lookup.Adjoins(shape, other) }
	for _, other := range append(e.finder.Near(shape, adjoins), e.raced.unsettled()...) {
		if wide := lookup.Widen(shape, other); adjoins(other) && wide != shape {
			return wide
		}
	}
	return shape
}

// history is the shapes that an engine has raced.
type history struct {
	mu     sync.Mutex
	stored map[gemm.Shape]bool
}

func (h *history) add(shape gemm.Shape, stored bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stored == nil {
		h.stored = map[gemm.Shape]bool{}
	}
	h.stored[shape] = stored
}

func (h *history) settled(shape gemm.Shape) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stored[shape]
}

func (h *history) unsettled() (shapes []gemm.Shape) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for shape, stored := range h.stored {
		if !stored {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}
