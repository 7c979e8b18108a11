package autotune

import (
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
)

// recall returns a plan from a stored decision that still holds, or nil.
func (e *Engine) recall(shape gemm.Shape) *Plan {
	if e.options.Force {
		return nil
	}
	log := e.options.Logger.With().Stringer("shape", shape).Logger()
	decision, found, err := e.cache.Get(e.Device().Info().Model, shape)
	if err != nil {
		log.Warn().Err(err).Msg("a stored decision cannot be read")
	}
	if !found {
		return nil
	}
	if reason := staleness(decision, e.options, e.backend.families); reason != "" {
		log.Debug().Str("reason", reason).Msg("a stored decision is stale")
		return nil
	}
	// The winner's family may be missing here, or excluded. Every timed entrant has been checked.
	for _, entrant := range decision.Entrants {
		if !entrant.Timed() || e.backend.family(entrant.Family) == nil || e.options.excludedBy(entrant) != "" {
			continue
		}
		plan, err := e.newPlan(decision, entrant, Cached)
		if err == nil {
			return plan
		}
		log.Warn().Err(err).Msg("a stored candidate cannot be built")
	}
	return nil
}

// recallFromDisk is recall for what has been stored since the engine opened.
func (e *Engine) recallFromDisk(shape gemm.Shape) *Plan {
	if err := e.cache.Refresh(e.Device().Info().Model, shape); err != nil {
		e.options.Logger.Warn().Err(err).Msg("cannot look for other processes' decisions")
	}
	return e.recall(shape)
}

// staleness says why a new race might find something that a decision's could not, or returns "".
func staleness(d cache.Decision, o Options, families []candidates.Family) string {
	for _, f := range families {
		if version, raced := d.Families[f.Name()]; !raced {
			return f.Name() + " did not race"
		} else if version != f.Version() {
			return fmt.Sprintf("%s was version %s, and is now %s", f.Name(), version, f.Version())
		}
	}
	for _, entrant := range d.Entrants {
		if entrant.Outcome == cache.Excluded && o.excludedBy(entrant) == "" {
			return entrant.FullName() + " was excluded"
		}
	}
	switch effort, err := ParseEffort(d.Method.Effort); {
	case err != nil || effort < o.Effort:
		return "its effort was " + d.Method.Effort
	case d.Method.WarmCache != o.WarmCache || d.Method.BackToBack != o.BackToBack:
		return "it was timed by another method"
	case d.Method.CutShortAt != 0 && (o.Budget == 0 || o.Budget > d.Method.CutShortAt):
		return fmt.Sprintf("a budget of %v cut it short", d.Method.CutShortAt)
	}
	return ""
}
