package autotune

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
)

// key returns where this engine's decision for a shape is kept.
func (e *Engine) key(shape gemm.Shape) cache.Key {
	var variant []string
	for _, f := range e.backend.families {
		if !slices.Contains(builtIn, f.Name()) {
			variant = append(variant, "+"+f.Name())
		}
	}
	slices.Sort(variant)
	if e.options.AllTiers {
		variant = append(variant, "all-tiers")
	}
	if e.options.WarmCache {
		variant = append(variant, "warm-cache")
	}
	if e.options.MaxWorkspace != 0 {
		variant = append(variant, fmt.Sprintf("workspace=%d", e.options.maxWorkspace()))
	}
	if e.options.BackToBack {
		variant = append(variant, "back-to-back")
	}
	return cache.Key{Device: e.Device().Info().Model, Shape: shape, Variant: strings.Join(variant, "/")}
}

// recall returns a plan from a stored decision that satisfies the options, or nil.
func (e *Engine) recall(shape gemm.Shape, o Options) *Plan {
	if o.Force {
		return nil
	}
	log := o.Logger.With().Stringer("shape", shape).Logger()
	decision, found, err := e.cache.Get(e.key(shape))
	if err != nil {
		log.Warn().Err(err).Msg("a stored decision cannot be read")
	}
	if !found {
		return nil
	}
	if reason := staleness(decision, o, e.backend.families); reason != "" {
		log.Debug().Str("reason", reason).Msg("a stored decision is stale")
		return nil
	}
	for _, entrant := range e.succession(decision) {
		plan, err := e.newPlan(decision, entrant, Cached)
		if err == nil {
			return plan
		}
		log.Warn().Err(err).Msg("a stored candidate cannot be built")
	}
	return nil
}

// succession returns the winner and then the other checked entrants, the fastest first, without any
// that this engine lacks or excludes.
func (e *Engine) succession(d cache.Decision) []cache.Entrant {
	all := slices.Clone(d.Entrants)
	slices.SortStableFunc(all[min(1, len(all)):], func(a, b cache.Entrant) int { return cmp.Compare(a.Micros, b.Micros) })
	return slices.DeleteFunc(all, func(entrant cache.Entrant) bool {
		return !entrant.Timed() || e.backend.family(entrant.Family) == nil || e.options.excludedBy(entrant) != ""
	})
}

// recallFromDisk is recall for what has been stored since the engine opened.
func (e *Engine) recallFromDisk(ctx context.Context, shape gemm.Shape) *Plan {
	if err := e.cache.Refresh(ctx, e.key(shape)); err != nil && ctx.Err() == nil {
		e.options.Logger.Warn().Err(err).Msg("cannot look for other processes' decisions")
	}
	return e.recall(shape, e.options)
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
	case d.Method.CutShortAt != 0 && (o.Budget == 0 || o.Budget > d.Method.CutShortAt):
		return fmt.Sprintf("a budget of %v cut it short", d.Method.CutShortAt)
	}
	return ""
}
