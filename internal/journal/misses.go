package journal

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
)

// ownRaceShare is the share of a program's GEMM time from which a shape gets a race of its own. Only such a race can give
// it one of cuBLASLt's algorithms, which are never lent.
const ownRaceShare = 0.01

// Work is the shapes to tune for one model of device and one cuBLASLt.
type Work struct {
	Target Target
	// Shapes has the shape that takes the most time first.
	Shapes []gemm.Shape
}

// Work returns the races that would give every missed shape a decision, and every costly shape one of its own.
func (c Counts) Work() []Work {
	total := 0.0
	for entry, calls := range c {
		total += entry.Cost * float64(calls)
	}
	ownRaceCost := ownRaceShare * total

	// Devices of one model share their decisions, so any one of them can tune for all.
	type key struct {
		model, cuBLASLt     string
		noBorrow, invariant bool
	}
	targets := map[key]Target{}
	costs := map[key]map[gemm.Shape]float64{}
	for entry, calls := range c {
		miss, cost := entry.Miss, entry.Cost*float64(calls)
		if miss == (Miss{}) || miss.Borrows && cost < ownRaceCost {
			continue
		}
		k := key{miss.Target.Model, miss.Target.CuBLASLt, miss.Target.NoBorrow, miss.Target.BatchInvariant}
		if costs[k] == nil {
			targets[k] = miss.Target
			costs[k] = map[gemm.Shape]float64{}
		}
		costs[k][miss.Shape] += cost
	}

	var all []Work
	for k, target := range targets {
		races := costs[k]
		if !target.NoBorrow {
			races = shareRaces(races, ownRaceCost)
		}
		all = append(all, Work{Target: target, Shapes: costliestFirst(races)})
	}
	slices.SortFunc(all, func(a, b Work) int {
		return cmp.Or(cmp.Compare(a.Target.Model, b.Target.Model), cmp.Compare(a.Target.CuBLASLt, b.Target.CuBLASLt))
	})
	return all
}

// shareRaces replaces the cheap shapes of each bucket by one shape that lends to them all, and adds up their costs.
// Without it, a program whose prompts all differ in length would need thousands of races.
func shareRaces(costs map[gemm.Shape]float64, ownRaceCost float64) map[gemm.Shape]float64 {
	races := map[gemm.Shape]float64{}
	lenders := map[gemm.Shape]gemm.Shape{} // by the end of their bucket
	bucketCosts := map[gemm.Shape]float64{}
	for _, shape := range costliestFirst(costs) {
		if costs[shape] >= ownRaceCost {
			races[shape] = costs[shape]
			continue
		}
		bucket := lookup.BucketEnd(shape)
		bucketCosts[bucket] += costs[shape]
		if lender, found := lenders[bucket]; found {
			shape = lookup.CommonLender(lender, shape)
		}
		lenders[bucket] = shape
	}
	for bucket, lender := range lenders {
		races[lender] += bucketCosts[bucket]
	}
	return races
}

func costliestFirst(costs map[gemm.Shape]float64) []gemm.Shape {
	return slices.SortedFunc(maps.Keys(costs), func(a, b gemm.Shape) int {
		if costs[a] != costs[b] {
			return cmp.Compare(costs[b], costs[a])
		}
		return cmp.Compare(a.String(), b.String())
	})
}
