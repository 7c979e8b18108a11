package testkit

import (
	"math/rand/v2"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
)

// Rigged turns the decision of an untimed plan into that of a race in which every candidate beat cuBLASLt's first
// choice by far. The candidates are ranked at random.
func Rigged(untimed cache.Decision, random *rand.Rand) cache.Decision {
	d := untimed.Clone()
	d.Entrants = slices.DeleteFunc(d.Entrants, func(e cache.Entrant) bool { return e.Outcome != cache.Unreached })
	random.Shuffle(len(d.Entrants), func(i, j int) { d.Entrants[i], d.Entrants[j] = d.Entrants[j], d.Entrants[i] })
	for i := range d.Entrants {
		e := &d.Entrants[i]
		e.Outcome, e.Micros, e.Samples = cache.Finalist, float64(1+i), 15
	}
	d.FirstChoiceMicros = 1e4
	return d
}
