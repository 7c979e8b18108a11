package lookup

import (
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
)

// Captured returns the candidate that runs in an entrant's place on a stream that is being captured. That is the
// same kernel without PDL, unless the race found PDL to be faster in a graph too. The bits are the same either way.
func Captured(d cache.Decision, e cache.Entrant) cache.Entrant {
	twin, usesPDL := registry.WithoutPDL(e)
	if !usesPDL || e.PDLInGraphs {
		return e
	}
	if i := slices.IndexFunc(d.Entrants, func(other cache.Entrant) bool { return other.FullName() == twin.FullName() }); i >= 0 {
		if d.Entrants[i].Timed() {
			return d.Entrants[i]
		}
		return e
	}
	// A brief decision may have dropped the record, but a race tries PDL only on a kernel that has passed without it.
	if registry.IsBuiltIn(e.Family) {
		return twin
	}
	return e
}

// Lead returns how many times as fast as the default a timed entrant was, eagerly or in a graph, whichever is less.
//
// If the default has no time, the best of its family stands in for it. If that has none either, nothing is known
// against a finalist, whose lead is infinite, and nothing for any other entrant, whose lead is zero.
func Lead(d cache.Decision, e cache.Entrant) float64 {
	rival := d.Default()
	if !rival.Timed() {
		sameFamily := func(other cache.Entrant) bool { return other.Timed() && other.Family == rival.Family }
		i := slices.IndexFunc(d.Entrants, sameFamily)
		switch {
		case i >= 0:
			rival = d.Entrants[i]
		case isFinalist(d, e):
			return math.Inf(1)
		default:
			return 0
		}
	}
	return leadOver(d, e, rival)
}

// leadOver returns how many times as fast as a timed rival an entrant was, eagerly or in a graph, whichever is less.
func leadOver(d cache.Decision, e, rival cache.Entrant) float64 {
	lead := rival.Micros / e.Micros
	switch captured := Captured(d, e); {
	case captured.GraphMicros > 0 && rival.GraphMicros > 0:
		return min(lead, rival.GraphMicros/captured.GraphMicros)
	case captured.Timed():
		return min(lead, rival.Micros/captured.Micros)
	}
	return lead
}

// isFinalist reports whether an entrant won a decision's race or reached its final.
func isFinalist(d cache.Decision, e cache.Entrant) bool {
	return e.Outcome == cache.Finalist || e == d.Winner()
}
