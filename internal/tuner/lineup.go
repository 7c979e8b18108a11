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
)

// lineup is the plan of one race.
type lineup struct {
	// entrants are in the order in which they run.
	entrants []race.Entrant
	rules    race.Rules
	// effort is what the decision will record.
	effort string
}

// lineUp plans a shape's race. It uses what earlier races of the shape and of nearby shapes found.
func (t *Tuner) lineUp(shape gemm.Shape, earlier []lookup.Found) lineup {
	full := lineup{entrants: t.offeredEntrants(shape), rules: t.Rules, effort: t.Databases.Method.Effort}
	if i := indexOfDefault(full.entrants); i > 0 && t.Catalog.BatchInvariant() {
		full.entrants = moveUp(full.entrants, i, 0) // the offers before it may all give other bits
	}
	if t.Force {
		return full
	}
	for _, found := range earlier {
		// The times of an alias were measured on another model, and must not be carried over as this one's.
		onThisModel := found.Device == t.Databases.Model()
		wasThorough := t.Databases.MethodGap(found.Decision) == ""
		// A rematch would carry over bits that were compared with an earlier reference.
		if onThisModel && wasThorough && !found.Fresh() && !t.Catalog.BatchInvariant() {
			return t.rematch(full, found.Decision)
		}
	}
	full.entrants = t.withSeeds(shape, full.entrants, t.nearbyWinners(shape))
	return full
}

// offeredEntrants returns an entrant for each of the catalog's offers.
func (t *Tuner) offeredEntrants(shape gemm.Shape) []race.Entrant {
	var entrants []race.Entrant
	for offer := range t.Catalog.Offers(shape) {
		entrants = append(entrants, t.newEntrant(shape, offer))
	}
	return entrants
}

func (t *Tuner) newEntrant(shape gemm.Shape, offer catalog.Offer) race.Entrant {
	twin, _ := registry.WithoutPDL(offer.Entrant)
	return race.Entrant{
		Entrant:  offer.Entrant,
		AtLeast:  offer.AtLeast,
		Err:      offer.Err,
		BuiltIn:  registry.IsBuiltIn(offer.Family),
		TwinName: twin.FullName(),
		Build:    func() (candidates.Kernel, error) { return t.Catalog.Build(shape, offer.Entrant) },
		Sibling: func(c candidates.Candidate) race.Entrant {
			return t.newEntrant(shape, t.Catalog.NewOffer(offer.Family, c))
		},
	}
}

// baselines returns an entrant for cuBLASLt's first choice, to be timed if the family does not offer it.
func (t *Tuner) baselines(shape gemm.Shape) []race.Entrant {
	var baselines []race.Entrant
	for _, family := range t.Catalog.Families.Members {
		record := cache.Entrant{Family: family.Name(), Name: "first_choice"}
		if family.HasFirstChoice() && !t.Catalog.Excludes(record) {
			build := func() (candidates.Kernel, error) { return family.BuildFirstChoice(shape) }
			baselines = append(baselines, race.Entrant{Entrant: record, BuiltIn: true, Baseline: true, Build: build})
		}
	}
	return baselines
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
