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

		if err := r.timeFinalists(ctx, finalists); err != nil {
			return err
		}
		if anyEliminated(finalists) {
			continue
		}

		if err := r.testForNoise(ctx, finalists); err != nil {
			return err
		}
		if r.finalNoise == nil || !mayRepeatForNoise {
			return nil
		}
		mayRepeatForNoise = false
	}
}

// chooseFinalists returns the default, and up to maxOthers of the fastest other entrants within [finalWindow].
// A finalist that uses PDL brings along the same kernel without PDL, which is what would run in a graph.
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

	for _, e := range slices.Clone(finalists) {
		if twin := findByName(timed, e.TwinName); twin != nil && !slices.Contains(finalists, twin) {
			finalists = append(finalists, twin)
		}
	}
	return finalists
}

// timeFinalists replaces the samples of the finalists and of any baseline with new ones. If the rules ask for
// graphs, it then times the finalists in those too.
func (r *race) timeFinalists(ctx context.Context, finalists []*entry) error {
	timed := slices.Concat(finalists, filter(r.baselines, (*entry).hasSamples))
	rounds := r.countRounds(timed)
	eager, err := r.runRounds(ctx, timed, rounds, r.takeSample)
	r.recordFinal(timed, eager) // even if the final was cut short
	if err != nil || !r.rules.Graphs || anyEliminated(finalists) {
		return err
	}

	inGraphs, err := r.runRounds(ctx, finalists, rounds, r.takeGraphSample)
	if err != nil || anyEliminated(finalists) {
		return err
	}
	for i, corrected := range RemoveDrift(inGraphs) {
		finalists[i].graphSamples = corrected
	}
	return nil
}

func anyEliminated(entries []*entry) bool {
	return slices.ContainsFunc(entries, func(e *entry) bool { return !e.hasSamples() })
}

// runRounds takes one sample of each entrant in every round, and returns each entrant's samples, even with an error.
// The samples are interleaved so that a drift of the GPU's clock affects all the entrants alike.
func (r *race) runRounds(
	ctx context.Context, entries []*entry, rounds int, takeSample func(context.Context, *entry, *samples) error,
) ([][]time.Duration, error) {
	measured := make([][]time.Duration, len(entries))
	for round := range rounds {
		for turn := range entries {
			i := whoseTurn(round, turn, len(entries))
			if !entries[i].hasSamples() {
				continue // it was eliminated in an earlier round
			}
			sampleErr := takeSample(ctx, entries[i], (*samples)(&measured[i]))
			if err := r.handleError(ctx, entries[i], sampleErr); err != nil {
				return measured, err
			}
		}
	}
	return measured, nil
}

// countRounds returns how many rounds a final of these finalists has.
func (r *race) countRounds(finalists []*entry) int {
	var roundTime time.Duration
	for _, e := range finalists {
		roundTime += e.samples.median() * time.Duration(r.rules.sampleLaunches(e.launches))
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
func (r *race) recordFinal(finalists []*entry, finalSamples [][]time.Duration) {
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
	for _, e := range slices.Concat(r.entries, r.baselines) {
		e.graphSamples = nil
		e.twin = nil
		if i := slices.Index(survivors, e); i >= 0 {
			e.twin = findByName(survivors, e.TwinName)
			e.Outcome = cache.Finalist
			e.samples = corrected[i]
			e.rawSpread = samples(measured[i]).spread()
		} else if e.Outcome == cache.Finalist {
			e.Outcome = cache.Screened // it was in an earlier final, but not in this one
		}
	}
}
