package autotune

import (
	"context"
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/race"
)

// condemns reports whether an entrant's record forbids it to run: it was wrong, or it killed the device.
func condemns(record cache.Entrant) bool { return record.Outcome == cache.Wrong || record.Fatal }

// condemnation returns the record by which a decision condemns a candidate, or nil.
func condemnation(d cache.Decision, of cache.Entrant) *cache.Entrant {
	for i, was := range d.Entrants {
		if condemns(was) && was.FullName() == of.FullName() {
			return &d.Entrants[i]
		}
	}
	return nil
}

// amend writes into a decision the condemnations of a later race of its shape, if they hold for this build.
func (e *Engine) amend(d *cache.Decision, later cache.Decision) {
	for _, record := range later.Entrants {
		if !condemns(record) || !e.finder.Stands(later, record) {
			continue
		}
		if i := slices.IndexFunc(d.Entrants, func(was cache.Entrant) bool { return was.FullName() == record.FullName() }); i >= 0 {
			d.Entrants[i] = record
		} else {
			d.Entrants = append(d.Entrants, record)
		}
	}
}

// reconcile amends each of a shape's decisions by the newer ones. They lie side by side if other families raced, or in other databases.
func (e *Engine) reconcile(all []lookup.Found) {
	for i := range all {
		for _, other := range all {
			if other.Date.After(all[i].Date) {
				e.amend(&all[i].Decision, other.Decision)
			}
		}
	}
}

// barring keeps out of a context's races the candidates that were fatal in a shape's earlier ones.
func (e *Engine) barring(ctx context.Context, stale []lookup.Found) context.Context {
	watch, fatal := race.WatchOf(ctx), map[string]string{}
	for _, found := range stale {
		for _, was := range found.Entrants {
			if was.Fatal && !e.options.Force && e.finder.Stands(found.Decision, was) {
				fatal[was.FullName()] = was.Reason
			}
		}
	}
	maps.Copy(fatal, watch.Fatal)
	watch.Fatal = fatal
	return race.WithWatch(ctx, watch)
}
