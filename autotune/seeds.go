package autotune

import (
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/race"
)

const (
	// The winners of that many tuned shapes, within that [lookup.Distance], seed a race.
	seedShapes, seedDistance = 2, 3
	// defenders is how many of a stale decision's standing entrants are timed again.
	defenders = 2
)

// lineUp returns a race's entrants, in the light of a shape's stale decisions and of its neighbours'.
func (e *Engine) lineUp(shape gemm.Shape, stale []lookup.Found) []race.Entrant {
	entrants := e.entrants(shape)
	if e.options.Force {
		return entrants
	}
	for _, found := range stale {
		// An alias's times are another GPU's, and must not be carried over as this one's.
		if !found.Fresh() && found.Device == e.key(shape).Device && e.finder.Shortfall(found.Decision) == "" {
			return e.rematch(shape, entrants, found.Decision)
		}
	}
	var seeds []cache.Entrant
	near := e.finder.Near(shape, func(other gemm.Shape) bool { return lookup.Distance(shape, other) <= seedDistance })
	for _, other := range near[:min(len(near), seedShapes)] {
		if found, _ := e.finder.Exact(other); len(found) > 0 { // one that cannot be read is no seed
			if i := slices.IndexFunc(found[0].Entrants, launchesPlainly); i >= 0 {
				seeds = append(seeds, found[0].Entrants[i])
			}
		}
	}
	return e.seeded(shape, entrants, seeds)
}

// rematch is the short race after an upgrade. Only the families that changed start afresh. The best of
// the others defend their places, and the rest keep the results that they had.
func (e *Engine) rematch(shape gemm.Shape, offers []race.Entrant, d cache.Decision) []race.Entrant {
	standing := e.finder.Succession(d)
	var live, carried []race.Entrant
	for i, was := range standing {
		entrant := e.entrant(shape, was.Family, candidates.Candidate{Name: was.Name, Params: was.Params})
		if at := indexOf(offers, was); at >= 0 {
			entrant = offers[at]
			offers = slices.Delete(offers, at, at+1)
		}
		if entrant.Searched = true; i < defenders || entrant.Default || entrant.Outcome != "" {
			live = append(live, entrant)
		} else {
			was.Outcome, was.Default = cache.Screened, false
			carried = append(carried, race.Entrant{Entrant: was})
		}
	}
	all := slices.Concat(live, offers, carried)
	if at := slices.IndexFunc(all, func(e race.Entrant) bool { return e.Default }); at > 0 {
		all = slices.Concat(all[at:at+1], all[:at], all[at+1:])
	}
	return e.seeded(shape, all, slices.DeleteFunc(slices.Clone(d.Entrants), func(was cache.Entrant) bool {
		return was.Outcome != cache.Finalist || !launchesPlainly(was) || e.finder.Stands(d, was)
	}))
}

// seeded puts some candidates right after the default. An early leader prunes the rest sooner, and what
// a search found once need not be found again. A caller's family gets only what it has offered.
func (e *Engine) seeded(shape gemm.Shape, entrants []race.Entrant, seeds []cache.Entrant) []race.Entrant {
	at := slices.IndexFunc(entrants, func(e race.Entrant) bool { return e.Default }) + 1
	for _, seed := range slices.Backward(seeds) {
		if i := indexOf(entrants, seed); i >= at {
			entrants = slices.Concat(entrants[:at], entrants[i:i+1], entrants[at:i], entrants[i+1:])
		} else if i < 0 && roster.Has(seed.Family) && e.backend.family(seed.Family) != nil {
			entrants = slices.Insert(entrants, at, e.entrant(shape, seed.Family, candidates.Candidate{Name: seed.Name, Params: seed.Params}))
		}
	}
	return entrants
}

// launchesPlainly is true of a timed entrant that can be a seed. An overlapped launch must earn its place anew.
func launchesPlainly(e cache.Entrant) bool {
	return e.Timed() && !strings.HasSuffix(e.Name, candidates.OverlapSuffix)
}

func indexOf(entrants []race.Entrant, of cache.Entrant) int {
	return slices.IndexFunc(entrants, func(e race.Entrant) bool { return e.FullName() == of.FullName() })
}
