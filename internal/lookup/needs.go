// Package lookup finds the stored decisions that serve a shape, and says why others do not. It touches no device.
package lookup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
	"github.com/gemmtune/gemmtune/internal/store"
)

// Needs is what a race would be, if it were run now.
type Needs struct {
	// Families holds each one's version.
	Families map[string]string
	Effort   string
	Budget   time.Duration
	Excludes func(cache.Entrant) bool
}

// Staleness says why that race might find something that a decision's could not, or returns "".
func (n Needs) Staleness(d cache.Decision) string {
	for _, name := range slices.Sorted(maps.Keys(n.Families)) {
		if version, raced := d.Families[name]; !raced {
			return name + " did not race"
		} else if !n.has(name, version) {
			return fmt.Sprintf("%s was version %s, and is now %s", name, version, n.Families[name])
		}
	}
	return n.Shortfall(d)
}

// Shortfall is [Needs.Staleness] for how a decision was raced, whoever raced in it.
func (n Needs) Shortfall(d cache.Decision) string {
	for _, entrant := range d.Entrants {
		if entrant.Outcome == cache.Excluded && !entrant.Fatal && !n.Excludes(entrant) {
			return entrant.FullName() + " was excluded"
		}
	}
	switch cut := d.Method.CutShortAt; {
	case store.Rank(d.Method.Effort) < store.Rank(n.Effort):
		return "its effort was " + d.Method.Effort
	case cut != 0 && (n.Budget == 0 || n.Budget > cut):
		return fmt.Sprintf("a budget of %v cut it short", cut)
	}
	return ""
}

func (n Needs) has(family, version string) bool {
	now, here := n.Families[family]
	return here && now == version
}

// Stands reports whether what a decision found out about an entrant still holds, and the entrant may run.
func (n Needs) Stands(d cache.Decision, e cache.Entrant) bool {
	if inner, wraps := roster.Inner(e); wraps && !n.has(inner.Family, d.Families[inner.Family]) {
		return false
	}
	return n.has(e.Family, d.Families[e.Family]) && !n.Excludes(e)
}

// Succession returns the timed entrants that stand: the winner, and then the others, the fastest first.
func (n Needs) Succession(d cache.Decision) []cache.Entrant {
	all := slices.Clone(d.Entrants)
	slices.SortStableFunc(all[min(1, len(all)):], func(a, b cache.Entrant) int { return cmp.Compare(a.Micros, b.Micros) })
	return slices.DeleteFunc(all, func(e cache.Entrant) bool { return !e.Timed() || !n.Stands(d, e) })
}

// Brief returns a decision with only the entrants that matter to an engine: the finalists, the default,
// the fastest of each family, and those that were wrong or excluded.
func Brief(d cache.Decision) cache.Decision {
	d, led := d.Clone(), map[[2]string]bool{}
	d.Entrants = slices.DeleteFunc(d.Entrants, func(e cache.Entrant) bool {
		inner, _ := roster.Inner(e)
		kind := [2]string{e.Family, inner.Family}
		leads := e.Timed() && !led[kind]
		led[kind] = led[kind] || leads
		return !leads && !e.Default && !slices.Contains([]cache.Outcome{cache.Finalist, cache.Wrong, cache.Excluded}, e.Outcome)
	})
	return d
}
