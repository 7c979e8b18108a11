package resolver

import (
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/lookup"
)

// Forecast returns the fresh decision that a canonical shape's plan would come from, if there is one, and the entrant
// that the plan would try first. The entrant is zero if the shape would run its own default.
//
// Forecast builds nothing, so it never waits for kernels to load.
func (r *Resolver) Forecast(shape gemm.Shape) (_ cache.Decision, _ cache.Entrant, exists bool) {
	matches := r.Find(shape, true)
	all := slices.Concat(matches.Own, matches.Lenders)
	i := slices.IndexFunc(all, lookup.Found.Fresh)
	if i < 0 {
		return cache.Decision{}, cache.Entrant{}, false
	}

	d := all[i].Decision
	for _, e := range r.Databases.Runnable(d) {
		_, wraps := registry.Inner(e)
		isLent := (registry.Reusable(e) || wraps) && lookup.WorthLending(d, e, shape)
		if d.Shape == shape || isLent {
			return d, e, true
		}
	}
	return d, cache.Entrant{}, true
}
