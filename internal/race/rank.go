package race

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

// jitter is a spread that is never noise: the granularity of an idle device's launches.
const jitter = 500 * time.Nanosecond

// byTime returns the timed runners, the fastest first, whatever order they came in.
func byTime(runners []*runner) []*runner {
	timed := slices.DeleteFunc(slices.Clone(runners), func(r *runner) bool { return len(r.samples) == 0 })
	slices.SortFunc(timed, func(a, b *runner) int {
		return cmp.Or(cmp.Compare(a.samples.median(), b.samples.median()), cmp.Compare(a.FullName(), b.FullName()))
	})
	return timed
}

// chooseFinalists returns the default, and at most that many others that are near the leader.
func chooseFinalists(runners []*runner, most int) []*runner {
	var finalists []*runner
	timed := byTime(runners)
	for _, r := range timed {
		if r.Default {
			finalists = append(finalists, r)
		} else if r.within(finalWindow, timed[0]) && most > 0 {
			finalists, most = append(finalists, r), most-1
		}
	}
	return finalists
}

// chooseWinner picks from runners that are sorted by time. The default wins unless one that is tied
// with the fastest beats it; among several such, the first by name does.
func chooseWinner(timed []*runner) *runner {
	var standard, winner *runner
	if i := slices.IndexFunc(timed, func(r *runner) bool { return r.Default }); i >= 0 {
		standard = timed[i]
	}
	for _, r := range timed {
		if timed[0].beats(r) || standard != nil && !r.beats(standard) {
			continue
		}
		if winner == nil || r.FullName() < winner.FullName() {
			winner = r
		}
	}
	return cmp.Or(winner, standard)
}

func (r *runner) beats(other *runner) bool {
	if r.Outcome == cache.Finalist && other.Outcome == cache.Finalist {
		return r.samples.beatsByRound(other.samples)
	}
	return r.samples.beats(other.samples)
}

// spread is that of the samples as they were measured.
func (r *runner) spread() time.Duration { return cmp.Or(r.scatter, r.samples.spread()) }

// rank returns the winner, the other finalists, the other timed runners, and then the rest.
func rank(runners []*runner) []cache.Entrant {
	timed := byTime(runners)
	contenders := slices.DeleteFunc(slices.Clone(timed), func(r *runner) bool { return r.Outcome != cache.Finalist })
	if len(contenders) == 0 {
		contenders = timed // the race ended before its final
	}
	// Times from an earlier race follow this one's, and never make a winner.
	carried := slices.DeleteFunc(slices.Clone(runners), func(r *runner) bool { return !r.Timed() || len(timed) == 0 })
	var ranking []cache.Entrant
	listed := map[*runner]bool{nil: true}
	for _, r := range slices.Concat([]*runner{chooseWinner(contenders)}, contenders, timed, carried, runners) {
		if !listed[r] {
			listed[r], ranking = true, append(ranking, r.record())
		}
	}
	return ranking
}

func (r *runner) record() cache.Entrant {
	e := r.Entrant.Entrant
	e.Outcome = cmp.Or(e.Outcome, cache.Unreached)
	if len(r.samples) > 0 {
		e.Micros, e.Spread, e.Samples = micros(r.samples.median()), micros(r.spread()), len(r.samples)
	}
	return e
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// noise returns an error if most finalists' samples are spread too widely. One unsteady kernel is
// no sign of a busy device.
func noise(finalists []*runner, limit float64) error {
	var spreads []float64
	for _, r := range byTime(finalists) {
		spreads = append(spreads, float64(r.spread()-jitter)/float64(r.samples.median()))
	}
	slices.Sort(spreads)
	if len(spreads) == 0 || spreads[(len(spreads)-1)/2] <= limit {
		return nil
	}
	return fmt.Errorf("the finalists' times vary by %.0f%%, and the limit is %.0f%%", 100*spreads[(len(spreads)-1)/2], 100*limit)
}
