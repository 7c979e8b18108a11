package resolver

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/plan"
)

// ErrMiss is returned under [Resolver.FailOnMiss] for a shape that no decision serves.
var ErrMiss = errors.New("the shape has not been tuned")

// Untimed returns the best plan that can be had without a race, for a shape that no fresh decision serves.
// It prefers the shape's own stale decision, then a lender's stale decision, and then the default.
func (r *Resolver) Untimed(shape gemm.Shape, matches lookup.Matches) (*plan.Plan, error) {
	if len(matches.Own) > 0 {
		return r.fromStale(shape, matches.Own)
	}
	if len(matches.Lenders) > 0 {
		p, err := r.Borrow(Request{Shape: shape}, r.originOf(matches.Lenders[0]))
		if p != nil || err != nil {
			return p, err
		}
	}
	if r.FailOnMiss {
		miss := fmt.Errorf("%w: %s", ErrMiss, r.Databases.WhyMissed(shape))
		return nil, errors.Join(miss, r.Databases.OpenError)
	}
	start := time.Now()
	origin := plan.Origin{Source: plan.Untuned}
	offers := slices.Collect(r.untimedOffers(shape, &origin))
	origin.Decision = r.Databases.NewDecision(shape, offers, start)
	return r.defaultPlan(shape, &origin, slices.Values(offers))
}

// untimedOffers yields a shape's offers as a decision would record them if its race never started. If it passes a
// family that made none for a transient cause, it makes the origin unsettled.
func (r *Resolver) untimedOffers(shape gemm.Shape, origin *plan.Origin) iter.Seq[cache.Entrant] {
	return func(yield func(cache.Entrant) bool) {
		for offer := range r.Catalog.Offers(shape) {
			offer.Outcome = cmp.Or(offer.Outcome, cache.Unreached)
			if origin.Unsettled == nil && plan.IsTransient(offer.Err) {
				origin.Unsettled = offer.Err
			}
			if !yield(offer.Entrant) {
				return
			}
		}
	}
}

// fromStale returns a plan for the fastest checked candidate that is still valid, or else for today's default.
func (r *Resolver) fromStale(shape gemm.Shape, stale []lookup.Found) (*plan.Plan, error) {
	for _, found := range stale {
		// A candidate that lost to the default then is no better than the default now. The winner did not lose, even
		// if it only tied in a graph.
		lostToDefault := func(e cache.Entrant) bool { return e != found.Winner() && lookup.Lead(found.Decision, e) < 1 }
		if p := r.firstThatBuilds(found, slices.DeleteFunc(r.Databases.Runnable(found.Decision), lostToDefault)); p != nil {
			return p, nil
		}
	}
	origin := r.originOf(stale[0])
	origin.Source = plan.Stale
	return r.defaultPlan(shape, &origin, r.untimedOffers(shape, &origin))
}
