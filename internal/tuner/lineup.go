package tuner

import (
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/race"
)

const (
	// seedShapes is how many nearby shapes' winners seed a race.
	seedShapes = 2
	// seedDistance is the greatest [lookup.Distance] of such a shape.
	seedDistance = 3
	// retimedEntrants is how many of a stale decision's best entrants a rematch times again.
	retimedEntrants = 2
)

// lineUp returns the entrants of a shape's race, in the order in which they run. It uses what earlier races of
// the shape and of nearby shapes found.
func (t *Tuner) lineUp(shape gemm.Shape, earlier []lookup.Found) []race.Entrant {
	entrants := t.offeredEntrants(shape)
	if t.Force {
		return entrants
	}
	for _, found := range earlier {
		// The times of an alias were measured on another model, and must not be carried over as this one's.
		onThisModel := found.Device == t.Databases.Model()
		onlyFamiliesChanged := !found.Fresh() && t.Databases.MethodGap(found.Decision) == ""
		if onThisModel && onlyFamiliesChanged {
			return t.rematch(entrants, found.Decision)
		}
	}
	return t.withSeeds(shape, entrants, t.nearbyWinners(shape))
}

// offeredEntrants returns an entrant for each of the catalog's offers.
func (t *Tuner) offeredEntrants(shape gemm.Shape) []race.Entrant {
	var entrants []race.Entrant
	for _, offer := range t.Catalog.Offers(shape) {
		entrants = append(entrants, t.newEntrant(shape, offer))
	}
	return entrants
}

func (t *Tuner) newEntrant(shape gemm.Shape, offer catalog.Offer) race.Entrant {
	return race.Entrant{
		Entrant:     offer.Entrant,
		AtLeast:     offer.AtLeast,
		Err:         offer.Err,
		NeverBlocks: registry.IsBuiltIn(offer.Family),
		Build:       func() (candidates.Kernel, error) { return t.Catalog.Build(shape, offer.Entrant) },
		Sibling: func(c candidates.Candidate) race.Entrant {
			return t.newEntrant(shape, t.Catalog.NewOffer(offer.Family, c))
		},
	}
}

// reenter returns a new entrant for a candidate that a decision records.
func (t *Tuner) reenter(shape gemm.Shape, record cache.Entrant) race.Entrant {
	candidate := candidates.Candidate{Name: record.Name, Params: record.Params}
	return t.newEntrant(shape, t.Catalog.NewOffer(record.Family, candidate))
}

// nearbyWinners returns the best candidate of each of the nearest tuned shapes.
func (t *Tuner) nearbyWinners(shape gemm.Shape) []cache.Entrant {
	near := t.Databases.Near(shape, func(other gemm.Shape) bool { return lookup.Distance(shape, other) <= seedDistance })
	var winners []cache.Entrant
	for _, other := range near[:min(len(near), seedShapes)] {
		decisions, _ := t.Databases.Exact(other) // a decision that cannot be read gives no seed
		if len(decisions) == 0 {
			continue
		}
		if i := slices.IndexFunc(decisions[0].Entrants, canSeed); i >= 0 {
			winners = append(winners, decisions[0].Entrants[i])
		}
	}
	return winners
}

// canSeed reports whether a recorded entrant may seed a race. A PDL launch may not, because a race tries PDL
// only for a kernel that has first led without it.
func canSeed(e cache.Entrant) bool { return e.Timed() && !registry.UsesPDL(e) }

// rematch returns the entrants of the short race that follows an upgrade. The families that changed start from
// scratch. Of the other families' entrants, the best are timed again, and the rest keep their old times.
func (t *Tuner) rematch(offers []race.Entrant, stale cache.Decision) []race.Entrant {
	var retimed, carried []race.Entrant
	for place, record := range t.Databases.Runnable(stale) {
		entrant := t.reenter(stale.Shape, record)
		if i := indexOf(offers, record); i >= 0 {
			entrant = offers[i]
			offers = slices.Delete(offers, i, i+1)
		}
		if place < retimedEntrants || entrant.Default || entrant.Outcome != "" {
			entrant.NeighboursTried = true
			retimed = append(retimed, entrant)
		} else {
			record.Outcome = cache.Screened
			record.Default = false
			carried = append(carried, race.Entrant{Entrant: record})
		}
	}
	entrants := slices.Concat(retimed, offers, carried)
	if i := indexOfDefault(entrants); i > 0 {
		entrants = moveUp(entrants, i, 0)
	}

	// The old finalists of a changed family are likely to be good in its new version too.
	var seeds []cache.Entrant
	for _, record := range stale.Entrants {
		if record.Outcome == cache.Finalist && canSeed(record) && !t.Databases.Valid(stale, record) {
			seeds = append(seeds, record)
		}
	}
	return t.withSeeds(stale.Shape, entrants, seeds)
}

// withSeeds puts some promising candidates right after the default. An early leader prunes the rest sooner, and
// what a search found once need not be found again. A seed that was not offered is added only if its family is
// built in, because a caller's family may not expect it.
func (t *Tuner) withSeeds(shape gemm.Shape, entrants []race.Entrant, seeds []cache.Entrant) []race.Entrant {
	afterDefault := indexOfDefault(entrants) + 1
	for _, seed := range slices.Backward(seeds) {
		switch i := indexOf(entrants, seed); {
		case i >= afterDefault:
			entrants = moveUp(entrants, i, afterDefault)
		case i < 0 && registry.IsBuiltIn(seed.Family) && t.Catalog.Families.Member(seed.Family) != nil:
			entrants = slices.Insert(entrants, afterDefault, t.reenter(shape, seed))
		}
	}
	return entrants
}

// fatalCandidates returns the candidates that must not run, each with its reason: those that a supervisor names,
// and those that faulted or hung the device in the shape's earlier races.
func (t *Tuner) fatalCandidates(earlier []lookup.Found, fromSupervisor map[string]string) map[string]string {
	fatal := map[string]string{}
	for _, found := range earlier {
		for _, record := range found.Entrants {
			if record.Fatal && !t.Force && t.Databases.Valid(found.Decision, record) {
				fatal[record.FullName()] = record.Reason
			}
		}
	}
	maps.Copy(fatal, fromSupervisor)
	return fatal
}

func indexOf(entrants []race.Entrant, record cache.Entrant) int {
	return slices.IndexFunc(entrants, func(e race.Entrant) bool { return e.FullName() == record.FullName() })
}

func indexOfDefault(entrants []race.Entrant) int {
	return slices.IndexFunc(entrants, func(e race.Entrant) bool { return e.Default })
}

// moveUp moves an entrant to an earlier index.
func moveUp(entrants []race.Entrant, from, to int) []race.Entrant {
	return slices.Concat(entrants[:to], entrants[from:from+1], entrants[to:from], entrants[from+1:])
}
