package autotune

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/race"
)

func (e *Engine) find(shape gemm.Shape, borrow bool) lookup.Holdings {
	if e.options.Force && !e.raced.settled(shape) {
		return lookup.Holdings{}
	}
	h, err := e.finder.Find(shape, borrow && !e.options.NoBorrow)
	if err != nil {
		e.options.Logger.Warn().Err(err).Stringer("shape", shape).Msg("a stored decision cannot be read")
	}
	e.reconcile(h.Own)
	return h
}

// recall returns a plan from a fresh decision, or nil. The check is as for [Engine.borrow].
func (e *Engine) recall(shape gemm.Shape, h lookup.Holdings, check checkFunc) *Plan {
	for _, found := range h.Own {
		if !found.Fresh() {
			e.options.Logger.Debug().Stringer("shape", shape).Str("reason", found.Stale).Msg("a stored decision is stale")
		} else if plan := e.firstBuilt(e.originOf(found), e.finder.Succession(found.Decision)); plan != nil {
			return plan
		}
	}
	if len(h.Lenders) > 0 && h.Lenders[0].Fresh() {
		return e.borrow(shape, e.originOf(h.Lenders[0]), check)
	}
	return nil
}

func (e *Engine) originOf(found lookup.Found) origin {
	o := origin{shape: found.Shape, source: Shipped, decision: found.Decision, database: found.Layer.Path()}
	if !found.Fresh() {
		o.source = Stale
	} else if found.Layer == e.cache {
		o.source = Cached
	}
	return o
}

func (e *Engine) firstBuilt(o origin, entrants []cache.Entrant) *Plan {
	for _, entrant := range entrants {
		plan, err := e.newPlan(o, entrant)
		if err == nil {
			return plan
		}
		e.options.Logger.Warn().Err(err).Stringer("shape", o.shape).Msg("a stored candidate cannot be built")
	}
	return nil
}

// finalists returns the entrants that came near to winning a race, and still stand.
func (e *Engine) finalists(d cache.Decision) []cache.Entrant {
	return slices.DeleteFunc(e.finder.Succession(d), func(entrant cache.Entrant) bool {
		return entrant.Outcome != cache.Finalist && entrant != d.Winner()
	})
}

// makeDo returns the best plan that there is without a race, for a shape that no fresh decision serves.
func (e *Engine) makeDo(shape gemm.Shape, h lookup.Holdings) (*Plan, error) {
	for _, found := range h.Own {
		// One that lost to the default then is no better than the default now.
		ahead := slices.DeleteFunc(e.finalists(found.Decision), func(entrant cache.Entrant) bool {
			return found.Default().Timed() && entrant.Micros > found.Default().Micros
		})
		if plan := e.firstBuilt(e.originOf(found), ahead); plan != nil {
			return plan, nil
		}
	}
	switch {
	case len(h.Own) > 0:
		o := e.originOf(h.Own[0])
		o.source = Stale
		return e.defaultPlan(o, race.Abandon(e.entrants(shape)).Ranking)
	case len(h.Lenders) > 0:
		if plan := e.borrow(shape, e.originOf(h.Lenders[0]), nil); plan != nil {
			return plan, nil
		}
	}
	if e.options.OnMiss == Fail {
		return nil, e.missError(shape)
	}
	return e.planFromRace(e.decision(shape, race.Abandon(e.entrants(shape)).Ranking, time.Now()))
}

// defaultPlan takes the first built-in candidate that was not ruled out: a caller's own never runs unchecked.
func (e *Engine) defaultPlan(o origin, entrants []cache.Entrant) (*Plan, error) {
	var reasons []string
	for _, entrant := range entrants {
		if record := condemnation(o.decision, entrant); record != nil {
			entrant = *record
		}
		if entrant.Outcome == cache.Unreached && roster.Has(entrant.Family) {
			plan, err := e.newPlan(o, entrant)
			if err == nil {
				return plan, nil
			}
			entrant.Outcome, entrant.Reason = cache.Failed, err.Error()
		}
		reasons = append(reasons, strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", entrant.FullName(), entrant.Outcome, entrant.Reason), ": "))
	}
	return nil, fmt.Errorf("%w: %s", ErrNoCandidate, strings.Join(reasons, "; "))
}
