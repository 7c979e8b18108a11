package autotune

import (
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/race"
)

// The winners of that many tuned shapes, within that [gemm.Shape.Distance], seed a race.
const seedShapes, seedDistance = 2, 3

// seeded puts the winners of similar shapes right after the default. An early leader prunes the rest
// sooner, and what a search found for one shape need not be found again.
func (e *Engine) seeded(shape gemm.Shape, entrants []race.Entrant) []race.Entrant {
	at := slices.IndexFunc(entrants, func(e race.Entrant) bool { return e.Default }) + 1
	for _, seed := range slices.Backward(e.seeds(shape)) {
		entrant := e.entrant(shape, seed.Family, candidates.Candidate{Name: seed.Name, Params: seed.Params})
		switch i := slices.IndexFunc(entrants, func(e race.Entrant) bool { return e.FullName() == seed.FullName() }); {
		case i >= at:
			entrant = entrants[i]
			entrants = slices.Delete(entrants, i, i+1)
		case i >= 0:
			continue
		}
		entrants = slices.Insert(entrants, at, entrant)
	}
	return entrants
}

// seeds returns built-in candidates only, since a caller's need not expect another shape's parameters.
func (e *Engine) seeds(shape gemm.Shape) (seeds []cache.Entrant) {
	if e.options.Force {
		return nil
	}
	near, versions := e.cache.Near(e.key(shape), seedDistance), e.backend.versions()
	for _, key := range near[:min(len(near), seedShapes)] {
		d, _, _ := e.cache.Get(key) // one that cannot be read has no winner
		if w := d.Winner(); slices.Contains(builtIn, w.Family) && e.backend.family(w.Family) != nil && d.Families[w.Family] == versions[w.Family] {
			seeds = append(seeds, w)
		}
	}
	return seeds
}
