package resolver

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/plan"
)

// ErrNoCandidate is returned for a shape whose every candidate was excluded, failed or was wrong.
var ErrNoCandidate = errors.New("no candidate can run the shape")

// FromDecision returns the plan of a decision that has just been made. It runs the winner, or the default if
// nothing was timed.
func (r *Resolver) FromDecision(d cache.Decision) (*plan.Plan, error) {
	if d.Winner().Timed() {
		return r.newPlan(d.Shape, plan.Origin{Source: plan.Tuned, Decision: d}, d.Winner())
	}
	return r.defaultPlan(d.Shape, &plan.Origin{Source: plan.Untuned, Decision: d}, slices.Values(d.Entrants))
}

// originOf returns the origin of a plan that is made from a stored decision.
func (r *Resolver) originOf(found lookup.Found) plan.Origin {
	origin := plan.Origin{Decision: found.Decision, Database: found.Database.Path()}
	switch {
	case !found.Fresh():
		origin.Source = plan.Stale
	case found.Database == r.Databases.Writable:
		origin.Source = plan.Cached
	default:
		origin.Source = plan.Shipped
	}
	return origin
}

// firstThatBuilds returns a plan for the first of a stored decision's entrants that can be built, or nil.
func (r *Resolver) firstThatBuilds(found lookup.Found, entrants []cache.Entrant) *plan.Plan {
	origin := r.originOf(found)
	for _, entrant := range entrants {
		p, err := r.tryPlan(found.Shape, &origin, entrant)
		if err == nil {
			return p
		}
		if !errors.Is(err, errBitsUnknown) {
			r.Logger.Warn().Err(err).Stringer("shape", found.Shape).Msg("a stored candidate cannot be built")
		}
	}
	return nil
}

// defaultPlan returns a plan for the first of a shape's offers that is built in and has not been ruled out.
// A caller's candidate is never the default, because it would run unchecked.
func (r *Resolver) defaultPlan(shape gemm.Shape, origin *plan.Origin, offers iter.Seq[cache.Entrant]) (*plan.Plan, error) {
	var reasons []string
	for offer := range offers {
		if record, banned := lookup.Ban(origin.Decision, offer); banned {
			offer = record
		}
		if offer.Outcome == cache.Unreached && registry.IsBuiltIn(offer.Family) {
			p, err := r.tryPlan(shape, origin, offer)
			if err == nil {
				return p, nil
			}
			offer.Outcome, offer.Reason = cache.Failed, err.Error()
		}
		reason := fmt.Sprintf("%s is %s: %s", offer.FullName(), offer.Outcome, offer.Reason)
		reasons = append(reasons, strings.TrimSuffix(reason, ": "))
	}
	return nil, r.NoCandidate(errors.New(strings.Join(reasons, "; ")))
}

// NoCandidate returns an [ErrNoCandidate] that wraps its cause.
func (r *Resolver) NoCandidate(cause error) error {
	err := fmt.Errorf("%w: %w", ErrNoCandidate, cause)
	if r.Catalog.BatchInvariant() {
		err = fmt.Errorf("%w: %w", catalog.ErrNotInvariant, err)
	}
	return err
}

// tryPlan is newPlan for an entrant that has others behind it. A transient failure makes the origin unsettled, so
// that the plan of the next entrant is not kept for good.
func (r *Resolver) tryPlan(shape gemm.Shape, origin *plan.Origin, entrant cache.Entrant) (*plan.Plan, error) {
	p, err := r.newPlan(shape, *origin, entrant)
	if origin.Unsettled == nil && plan.IsTransient(err) {
		origin.Unsettled = err
	}
	return p, err
}

// newPlan returns a plan that runs an entrant, with the decision's other finalists as its alternatives.
func (r *Resolver) newPlan(shape gemm.Shape, origin plan.Origin, entrant cache.Entrant) (*plan.Plan, error) {
	keepsBits := r.keepsBits(shape, origin)
	if !keepsBits(entrant) {
		return nil, errBitsUnknown
	}
	checkedOnThisShape := origin.Decision.Shape == shape
	var alternatives []cache.Entrant
	for _, finalist := range r.Databases.Finalists(origin.Decision) {
		if finalist != entrant && (checkedOnThisShape || registry.Reusable(finalist)) && keepsBits(finalist) {
			alternatives = append(alternatives, finalist)
		}
	}

	choice := plan.Choice{Entrant: entrant, Captured: entrant, Alternatives: alternatives}
	captured := lookup.Captured(origin.Decision, entrant)
	if (checkedOnThisShape || registry.Reusable(captured)) && !r.Catalog.Excludes(captured) {
		choice.Captured = captured
	}
	return r.Builder.New(shape, origin, choice)
}

var errBitsUnknown = fmt.Errorf("%w: no race of this shape has compared its bits", catalog.ErrNotInvariant)

// keepsBits returns a test of whether batch invariance lets a plan run an entrant. One that is not known to have the
// reference order needs a race of this shape, on this model of device, against today's reference.
func (r *Resolver) keepsBits(shape gemm.Shape, origin plan.Origin) func(cache.Entrant) bool {
	d, keepsOrder := origin.Decision, r.Catalog.KeepsOrder(shape)
	// The default was the race's reference. On a platform with other families, it may not be this engine's.
	compared := d.Shape == shape && d.Device == r.Databases.Model() && origin.Source != plan.Stale && keepsOrder(d.Default())
	return func(e cache.Entrant) bool { return keepsOrder(e) || compared && e.Timed() }
}
