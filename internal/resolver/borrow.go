package resolver

import (
	"iter"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/plan"
)

// Borrow returns a plan from the decision of another shape, the lender. The plan runs the lender's fastest
// candidate that is worth lending and can run this shape, or else this shape's own default.
// Borrow returns nil if neither can be built.
func (r *Resolver) Borrow(req Request, lender plan.Origin) (*plan.Plan, error) {
	origin := lender
	if origin.Source != plan.Stale && origin.Source != plan.Untuned {
		origin.Source = plan.Borrowed
	}
	offers := r.untimedOffers(req.Shape, &origin)
	for _, candidate := range r.Databases.Runnable(origin.Decision) {
		// The times of an unsettled race may be far off. Only its winner was held to a margin that allows for that.
		trusted := lender.Unsettled == nil || candidate == origin.Decision.Winner()
		if !trusted || !lookup.WorthLending(origin.Decision, candidate, req.Shape) {
			continue
		}
		lent, err := r.lend(req, candidate, offers)
		if err != nil {
			return nil, err
		}
		for _, entrant := range lent {
			if p, err := r.tryPlan(req.Shape, &origin, entrant); err == nil {
				return p, nil
			}
		}
	}
	p, _ := r.defaultPlan(req.Shape, &origin, offers) // whatever the caller tries next meets the same error
	return p, nil
}

// lend returns the candidates that may run the requested shape for one of a lender's, in order of preference.
func (r *Resolver) lend(req Request, original cache.Entrant, offers iter.Seq[cache.Entrant]) ([]cache.Entrant, error) {
	if registry.Reusable(original) {
		return []cache.Entrant{original}, nil
	}
	if !registry.IsBuiltIn(original.Family) {
		if passed, err := r.checkCallerCandidate(req, original); !passed || err != nil {
			return nil, err
		}
		return []cache.Entrant{original}, nil
	}

	if _, wraps := registry.Inner(original); !wraps {
		return nil, nil
	}

	// The candidate wraps a cuBLASLt kernel, which cannot be lent. The gain came from the wrapping, such as realigning,
	// so use this shape's own offers that wrap in the same way. The first may not build for every piece.
	var alike []cache.Entrant
	for offer := range offers {
		if offer.Outcome == cache.Unreached && registry.SameWrapping(offer, original) {
			alike = append(alike, offer)
		}
	}
	return alike, nil
}

// checkCallerCandidate reports whether a caller's candidate may run the requested shape. It never runs unchecked.
func (r *Resolver) checkCallerCandidate(req Request, candidate cache.Entrant) (passed bool, err error) {
	switch {
	case !req.MayTune || !r.Catalog.StillOffers(req.Shape, candidate):
		return false, nil
	case req.Check == nil:
		return false, ErrNeedsCheck
	default:
		return req.Check(candidate)
	}
}

// ShapeToRace returns the shape that the tuner should race for a request that missed. That is either the
// requested shape, or a wider one which then lends to it and to the rest of its bucket.
func (r *Resolver) ShapeToRace(req Request) gemm.Shape {
	lender, exists := r.wantedLender(req, r.Find(req.Shape, req.MayBorrow))
	if _, raced := r.History.unsettled(lender); !exists || raced && !req.MustSettle {
		return req.Shape
	}
	return lender
}

// fromUnsettledLender returns a plan from a wider shape that this engine has raced without storing the
// decision, or nil. Without it, every new size on a busy device would race that wider shape again.
func (r *Resolver) fromUnsettledLender(req Request, matches lookup.Matches) (*plan.Plan, error) {
	lender, exists := r.wantedLender(req, matches)
	origin, raced := r.History.unsettled(lender)
	if !exists || !raced || req.MustSettle {
		return nil, nil
	}
	return r.Borrow(req, origin)
}

// wantedLender returns a wider shape that has no fresh decision, and whose decision would serve the request.
func (r *Resolver) wantedLender(req Request, matches lookup.Matches) (_ gemm.Shape, exists bool) {
	if !req.MayBorrow || r.NoBorrow || r.Force || len(matches.Own) > 0 {
		return gemm.Shape{}, false
	}
	if len(matches.Lenders) > 0 {
		return matches.Lenders[0].Shape, !matches.Lenders[0].Fresh()
	}
	// A program that has already met an adjacent shape is varying some size, so the end of that size's bucket
	// is the shape to race.
	adjacent := func(other gemm.Shape) bool { return lookup.Adjacent(req.Shape, other) }
	for _, other := range slices.Concat(r.Databases.Near(req.Shape, adjacent), r.History.unsettledShapes()) {
		if wide := lookup.Widen(req.Shape, other); adjacent(other) && wide != req.Shape {
			return wide, true
		}
	}
	return gemm.Shape{}, false
}
