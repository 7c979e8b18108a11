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

// amended returns a shape's earlier decisions, with the condemnations of a later race in place of their own records.
func amended(stale []lookup.Found, later cache.Decision) (all []lookup.Found) {
	condemned := slices.DeleteFunc(slices.Clone(later.Entrants), func(e cache.Entrant) bool { return !condemns(e) })
	for _, found := range stale {
		found.Decision = found.Clone()
		for _, record := range condemned {
			if i := slices.IndexFunc(found.Entrants, func(e cache.Entrant) bool { return e.FullName() == record.FullName() }); i >= 0 {
				found.Entrants[i] = record
			} else {
				found.Entrants = append(found.Entrants, record)
			}
		}
		all = append(all, found)
	}
	return all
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
