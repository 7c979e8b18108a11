// Package lookup finds the stored decisions that serve a shape, and says why others do not.
// It needs no device, so "tune verify" can use it on a machine with no GPU.
package lookup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/store"
)

// Families is what a lookup needs to know about an engine's families. A [registry.Set] implements it.
type Families interface {
	Versions() map[string]string
	Supports(family string, shape gemm.Shape) bool
	Unchanged(family, earlierVersion string, shape gemm.Shape) bool
	Loads(cache.Entrant) bool
}

// Requirements describe the race that an engine would run now. A stored decision is stale if that race would
// have a new or changed family for its shape, fewer exclusions, more effort or more time, or would time graphs.
type Requirements struct {
	Families Families
	Effort   string
	Budget   time.Duration
	// Graphs says that the engine times its finalists in graphs too.
	Graphs bool
	// Excludes reports whether the engine's options leave a candidate out.
	Excludes func(cache.Entrant) bool
}

// Staleness says why a decision is stale, or returns "" if it is fresh.
func (r Requirements) Staleness(d cache.Decision) string {
	return cmp.Or(r.familyChange(d), r.MethodGap(d), r.graphGap(d))
}

// graphGap says that a decision lacks the times in a graph that the engine wants, or returns "". A race that its
// budget cut short had no time for them.
func (r Requirements) graphGap(d cache.Decision) string {
	if r.Graphs && !d.Method.Graphs && d.Method.CutShortAt == 0 {
		return "it was not timed in a graph"
	}
	return ""
}

// familyChange describes the first of a decision's [Requirements.ChangedFamilies], or returns "".
func (r Requirements) familyChange(d cache.Decision) string {
	changed := r.ChangedFamilies(d)
	if len(changed) == 0 {
		return ""
	}
	family := changed[0]
	if earlier, raced := d.Families[family]; raced {
		return fmt.Sprintf("%s was version %s, and is now %s", family, earlier, r.Families.Versions()[family])
	}
	return family + " did not race"
}

// ChangedFamilies returns the families that are new or have changed since a decision's race, sorted by name.
// A family counts only if it supports the decision's shape, or if it did so in that race.
func (r Requirements) ChangedFamilies(d cache.Decision) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Families.Versions())), func(family string) bool {
		return r.unchanged(d, family) || !wasTimed(d, family) && !r.Families.Supports(family, d.Shape)
	})
}

// unchanged reports whether a family was in a decision's race, and still has the same kernels for its shape.
func (r Requirements) unchanged(d cache.Decision, family string) bool {
	earlier, raced := d.Families[family]
	return raced && r.Families.Unchanged(family, earlier, d.Shape)
}

// wasTimed reports whether a decision has a time for any kernel of a family, wrapped or not.
func wasTimed(d cache.Decision, family string) bool {
	return slices.ContainsFunc(d.Entrants, func(e cache.Entrant) bool {
		return e.Timed() && slices.Contains(registry.Families(e), family)
	})
}

// MethodGap says how a decision's race was less thorough than the engine's would be, or returns "".
func (r Requirements) MethodGap(d cache.Decision) string {
	for _, entrant := range d.Entrants {
		if entrant.Outcome == cache.Excluded && !entrant.Fatal && !r.Excludes(entrant) {
			return entrant.FullName() + " was excluded"
		}
	}
	if store.EffortRank(d.Method.Effort) < store.EffortRank(r.Effort) {
		return "its effort was " + d.Method.Effort
	}
	if cut := d.Method.CutShortAt; cut != 0 && (r.Budget == 0 || r.Budget > cut) {
		return fmt.Sprintf("a budget of %v cut it short", cut)
	}
	return ""
}

// Valid reports whether what a decision records about an entrant still holds, and the entrant may run.
func (r Requirements) Valid(d cache.Decision, e cache.Entrant) bool {
	if inner, wraps := registry.Inner(e); wraps && !r.Valid(d, inner) {
		return false
	}
	return r.unchanged(d, e.Family) && r.Families.Loads(e) && !r.Excludes(e)
}

// Runnable returns a decision's timed entrants that are still valid: the winner, and then the others from the
// fastest to the slowest.
func (r Requirements) Runnable(d cache.Decision) []cache.Entrant {
	all := slices.Clone(d.Entrants)
	losers := all[min(1, len(all)):]
	slices.SortStableFunc(losers, func(a, b cache.Entrant) int { return cmp.Compare(a.Micros, b.Micros) })
	return slices.DeleteFunc(all, func(e cache.Entrant) bool { return !e.Timed() || !r.Valid(d, e) })
}

// Finalists returns the runnable entrants that won a decision's race or reached its final.
func (r Requirements) Finalists(d cache.Decision) []cache.Entrant {
	return slices.DeleteFunc(r.Runnable(d), func(e cache.Entrant) bool { return !isFinalist(d, e) })
}
