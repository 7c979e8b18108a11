package race

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// entry is an entrant, together with what the race has built and measured for it.
type entry struct {
	Entrant
	kernel   candidates.Kernel
	launches int     // the launches that each sample asks for: see [Rules.sampleLaunches]
	samples  samples // empty if the entrant has not been timed, or has been eliminated

	eager, replay rig.Series
	// graphSamples are a finalist's samples in a graph. They are empty unless every finalist has some.
	graphSamples samples
	// twin is the finalist that Entrant.TwinName names, if this entrant is a finalist too.
	twin *entry

	// rawSpread is the spread of a finalist's samples as they were measured, before [RemoveDrift].
	rawSpread time.Duration
}

// hasSamples reports whether the entrant has been timed in this race, and has not been eliminated since.
func (e *entry) hasSamples() bool { return len(e.samples) > 0 }

// within reports whether e's time is at most factor times that of other. Both must have samples.
func (e *entry) within(factor float64, other *entry) bool {
	return float64(e.samples.median()) <= factor*float64(other.samples.median())
}

// measuredSpread returns the interquartile range of the samples as they were measured, with any drift still in.
func (e *entry) measuredSpread() time.Duration { return cmp.Or(e.rawSpread, e.samples.spread()) }

// eliminate takes the entrant out of the race, and records why.
func (e *entry) eliminate(outcome cache.Outcome, reason string) {
	e.Outcome = outcome
	e.Reason = reason
	e.samples = nil
	e.graphSamples = nil
}

// buildAndCheck builds an entrant's kernel and checks its output.
func (r *race) buildAndCheck(ctx context.Context, e *entry) error {
	r.supervision.announce(e.FullName())
	kernel, err := e.Build()
	if err != nil {
		return fmt.Errorf("%w: %w", errBuild, err)
	}
	e.kernel = kernel
	return r.harness.Check(ctx, kernel)
}

// takeSample times an entrant's eager launches once, and appends the sample to into.
func (r *race) takeSample(ctx context.Context, e *entry, into *samples) error {
	return r.takeSampleOf(ctx, e, &e.eager, into)
}

// takeGraphSample is like takeSample, for a replay of those launches from a graph.
func (r *race) takeGraphSample(ctx context.Context, e *entry, into *samples) error {
	e.replay.InGraph = true
	return r.takeSampleOf(ctx, e, &e.replay, into)
}

func (r *race) takeSampleOf(ctx context.Context, e *entry, series *rig.Series, into *samples) error {
	r.supervision.announce(e.FullName())
	series.Kernel = e.kernel
	series.Launches = e.launches
	series.NeverBlocks = e.BuiltIn
	sample, err := r.harness.Sample(ctx, series)
	if err != nil {
		return err
	}
	*into = append(*into, sample)
	return nil
}
