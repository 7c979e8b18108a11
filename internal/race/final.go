package race

import (
	"context"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

const (
	// finalWindow is how many times slower than the leader a screened entrant may be, and still reach the final.
	finalWindow = 1.3
	// minRounds is the fewest rounds to which [Rules.FinalTime] can cut a final.
	minRounds = 5
)

// runFinal takes new samples of the finalists, and tests them for noise.
//
// The final is repeated whenever a finalist fails, because another entrant may deserve its place. A noisy final
// is repeated once, because the noise may have passed.
func (r *race) runFinal(ctx context.Context) error {
	// If the device was busy at the start, the race is noisy whatever a second final shows.
	mayRepeatForNoise := r.busyAtStart == nil
	for {
		finalists := chooseFinalists(r.entries, r.rules.MaxFinalists)
		if len(finalists) == 0 {
			return nil
		}

		if err := r.runRounds(ctx, finalists); err != nil {
			return err
		}
		anyFailed := slices.ContainsFunc(finalists, func(e *entry) bool { return !e.hasSamples() })
		if anyFailed {
			continue
		}

		if err := r.testForNoise(finalists); err != nil {
			return err
		}
		if r.finalNoise == nil || !mayRepeatForNoise {
			return nil
		}
		mayRepeatForNoise = false
	}
}

// chooseFinalists returns the default, and up to maxOthers of the fastest other entrants within [finalWindow].
func chooseFinalists(entries []*entry, maxOthers int) []*entry {
	var finalists []*entry
	others := 0
	timed := fastestFirst(entries)
	for _, e := range timed {
		switch {
		case e.Default:
			finalists = append(finalists, e)
		case others < maxOthers && e.within(finalWindow, timed[0]):
			finalists = append(finalists, e)
			others++
		}
	}
	return finalists
}

// runRounds takes one sample of each finalist in every round. The samples are interleaved so that a drift of the
// GPU's clock affects all the finalists alike.
func (r *race) runRounds(ctx context.Context, finalists []*entry) error {
	finalSamples := make([]samples, len(finalists))
	defer r.recordFinal(finalists, finalSamples) // even if the final is cut short

	for round := range r.countRounds(finalists) {
		for turn := range finalists {
			i := whoseTurn(round, turn, len(finalists))
			if !finalists[i].hasSamples() {
				continue // it was eliminated in an earlier round
			}
			sampleErr := r.takeSample(ctx, finalists[i], &finalSamples[i])
			if err := r.handleError(finalists[i], sampleErr); err != nil {
				return err
			}
		}
	}
	return nil
}

// countRounds returns how many rounds a final of these finalists has.
func (r *race) countRounds(finalists []*entry) int {
	var roundTime time.Duration
	for _, e := range finalists {
		roundTime += e.samples.median() * time.Duration(e.launches)
	}
	roundsThatFit := int(r.rules.FinalTime / roundTime)
	return min(r.rules.MaxRounds, max(minRounds, roundsThatFit))
}

// whoseTurn returns the index of the finalist that takes a given turn of a round. The order rotates, and every
// other round runs backwards, so that no finalist always runs on a GPU that the same rival has just heated.
func whoseTurn(round, turn, finalistCount int) int {
	if round%2 == 1 {
		turn = finalistCount - 1 - turn
	}
	return (round/2 + turn) % finalistCount
}

// recordFinal marks the finalists as such, and replaces their samples with those of the final. If the final was
// cut short, only its complete rounds count, and it is ignored if it has fewer rounds than a screening has samples.
func (r *race) recordFinal(finalists []*entry, finalSamples []samples) {
	var survivors []*entry
	var measured [][]time.Duration
	for i, e := range finalists {
		if !e.hasSamples() {
			continue // it was eliminated during the final
		}
		if len(finalSamples[i]) < screenSamples {
			return
		}
		survivors = append(survivors, e)
		measured = append(measured, finalSamples[i])
	}

	corrected := RemoveDrift(measured)
	for _, e := range r.entries {
		if i := slices.Index(survivors, e); i >= 0 {
			e.Outcome = cache.Finalist
			e.samples = corrected[i]
			e.rawSpread = samples(measured[i]).spread()
		} else if e.Outcome == cache.Finalist {
			e.Outcome = cache.Screened // it was in an earlier final, but not in this one
		}
	}
}
