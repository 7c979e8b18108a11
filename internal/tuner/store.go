package tuner

import (
	"context"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/plan"
)

// store writes a plan's decision to the engine's database, and returns the plan to use.
//
// Another engine may have stored a fresh decision during the race. That decision then stays, and store returns
// a plan from it, so that the ranks of a job which share a database all run the same kernel.
func (t *Tuner) store(ctx context.Context, p *plan.Plan, earlier []lookup.Found) *plan.Plan {
	ours := p.Decision
	keepTheirs := func(theirs cache.Decision) bool {
		storedDuringRace := !containsRace(earlier, theirs)
		return !t.Force && storedDuringRace && t.Databases.Staleness(theirs) == "" && !refutes(ours, theirs)
	}
	if err := t.Databases.Writable.Propose(ctx, ours, keepTheirs); err != nil {
		t.Databases.WarnOfWritable(err)
	}

	if now := t.Resolver.Find(p.Shape, false).Own; !containsRace(now, ours) {
		if theirs := t.Resolver.FromExact(now); theirs != nil {
			return theirs
		}
	}
	return p
}

// containsRace reports whether one of some stored decisions comes from the same race as d.
func containsRace(decisions []lookup.Found, d cache.Decision) bool {
	return slices.ContainsFunc(decisions, func(found lookup.Found) bool {
		return found.Date.Equal(d.Date) && found.Seconds == d.Seconds
	})
}

// refutes reports whether our race banned a candidate that their decision would allow to run.
func refutes(ours, theirs cache.Decision) bool {
	return slices.ContainsFunc(theirs.Entrants, func(e cache.Entrant) bool {
		_, banned := lookup.Ban(ours, e)
		return banned && e.Timed()
	})
}
