package race

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/rig"
)

const (
	// maxLaunches is the most launches in one sample. It is well within the driver's queue of pending launches.
	maxLaunches = 48

	// An entrant's first sample is a single launch, which gives only a rough time. The screening of the entrant
	// stops there only if that time is over roughFactor times the leader's, plus roughSlack.
	roughFactor = 2
	roughSlack  = 10 * time.Microsecond

	// screenSamples is how many samples the screening takes of a promising entrant. It is the fewest whose median
	// survives one outlier.
	screenSamples = 3
	// slowSamples is how many samples are enough to show that an entrant is too slow for the final.
	slowSamples = 2
)

// screen checks each entrant in order, and takes a few samples of those that pass.
func (r *race) screen(ctx context.Context) error {
	var leaderTime time.Duration // zero until an entrant has been timed
	screenedInFamily := map[string]int{}
	for _, e := range r.entries {
		switch {
		case e.Err != nil:
			r.fail(e, e.Err)
			continue
		case e.Outcome != "":
			continue
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !e.Default && tooSlowForFinal(e.AtLeast, leaderTime):
			e.eliminate(cache.Hopeless, fmt.Sprintf("it needs at least %v", e.AtLeast))
			continue
		case r.rules.MaxPerFamily > 0 && screenedInFamily[e.Family] == r.rules.MaxPerFamily:
			continue
		}

		screenErr := r.screenEntry(ctx, e, leaderTime)
		if err := r.handleError(ctx, e, screenErr); err != nil {
			return err
		}
		if !e.hasSamples() {
			continue
		}

		screenedInFamily[e.Family]++
		if e.Default {
			r.defaultAtStart = e.samples.median()
		}
		if median := e.samples.median(); leaderTime == 0 || median < leaderTime {
			leaderTime = median
		}
	}
	return r.screenBaselines(ctx)
}

// screenEntry builds, checks and times one entrant. The slower the entrant is, the fewer samples it gets.
func (r *race) screenEntry(ctx context.Context, e *entry, leaderTime time.Duration) error {
	if err := r.buildAndCheck(ctx, e); err != nil {
		return err
	}
	return r.screenChecked(ctx, e, leaderTime)
}

// screenChecked times an entrant that has been built and has run.
func (r *race) screenChecked(ctx context.Context, e *entry, leaderTime time.Duration) error {
	// Time a single launch, or one for each routing.
	if err := r.takeSample(ctx, e, &e.samples); err != nil {
		return err
	}
	e.Outcome = cache.Screened
	roughTime := e.samples[0]
	if farBehind(roughTime, leaderTime) {
		// Time a second launch, so that one interruption cannot cost a good entrant its place.
		if err := r.takeSample(ctx, e, &e.samples); err != nil {
			return err
		}
		roughTime = slices.Min(e.samples)
		if farBehind(roughTime, leaderTime) {
			return nil
		}
	}

	// Replace the rough time with samples of full length.
	e.launches = int(min(max(r.rules.SampleTime/roughTime, 1), maxLaunches))
	var full samples
	if r.rules.sampleLaunches(e.launches) == r.rules.sampleLaunches(1) {
		full = samples{roughTime} // the rough sample was of full length
	}
	for len(full) < screenSamples {
		if len(full) >= slowSamples && tooSlowForFinal(slices.Min(full), leaderTime) {
			break
		}
		if err := r.takeSample(ctx, e, &full); err != nil {
			return err
		}
	}
	e.samples = full
	return nil
}

// screenBaselines makes the baselines ready for the final. A baseline is timed even if its result is inexact.
func (r *race) screenBaselines(ctx context.Context) error {
	for _, e := range r.baselines {
		if e.Outcome != "" {
			continue
		}
		err := r.buildAndCheck(ctx, e)
		if err == nil || errors.Is(err, rig.ErrWrong) {
			err = r.screenChecked(ctx, e, 0)
		}
		if err := r.handleError(ctx, e, err); err != nil {
			return err
		}
	}
	return nil
}

// farBehind reports whether the time of a single launch is so far behind the leader's that more samples would be
// wasted. It is false while there is no leader.
func farBehind(roughTime, leaderTime time.Duration) bool {
	return leaderTime > 0 && roughTime > roughFactor*leaderTime+roughSlack
}

// tooSlowForFinal reports whether a time is outside [finalWindow]. It is false while there is no leader.
func tooSlowForFinal(entrantTime, leaderTime time.Duration) bool {
	return leaderTime > 0 && float64(entrantTime) > finalWindow*float64(leaderTime)
}
