package lookup

import (
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
)

// Brief returns a decision with only the entrants that an engine can use: the finalists, the default, the
// fastest of each family, and those that were wrong or excluded. A family that wraps others keeps its fastest
// entrant for each family that it wraps.
func Brief(d cache.Decision) cache.Decision {
	type group struct{ family, innerFamily string }
	hasFastest := map[group]bool{}

	brief := d.Clone()
	brief.Entrants = brief.Entrants[:0]
	for _, e := range d.Entrants {
		inner, _ := registry.Inner(e)
		g := group{e.Family, inner.Family}
		isFastest := e.Timed() && !hasFastest[g]
		if isFastest {
			hasFastest[g] = true
		}
		outcomeMatters := e.Outcome == cache.Finalist || e.Outcome == cache.Wrong || e.Outcome == cache.Excluded
		if isFastest || e.Default || outcomeMatters {
			brief.Entrants = append(brief.Entrants, e)
		}
	}
	return brief
}
