package race

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// errBuild wraps the error from an entrant's Build function.
var errBuild = errors.New("build failed")

// entry is an entrant, together with what the race has built and measured for it.
type entry struct {
	Entrant
	kernel   candidates.Kernel
	launches int     // the number of launches in each sample
	samples  samples // empty if the entrant has not been timed, or has been eliminated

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

// takeSample times an entrant's kernel once, and appends the sample to into.
func (r *race) takeSample(ctx context.Context, e *entry, into *samples) error {
	r.supervision.announce(e.FullName())
	sample, err := r.harness.Time(ctx, e.kernel, e.launches)
	if err != nil {
		return err
	}
	*into = append(*into, sample)
	return nil
}

// handleError decides who is at fault for an error from building, checking or timing an entrant. If the entrant
// is at fault, handleError eliminates it and returns nil. Any other error is returned, and ends the race.
func (r *race) handleError(e *entry, err error) error {
	switch {
	case err == nil:
	case errors.Is(err, device.ErrLost):
		return fmt.Errorf("%s: %w", e.FullName(), err)
	case lacksMemory(err):
		r.noteMemoryShortage(e, err)
		e.eliminate(cache.Failed, err.Error())
	case errors.Is(err, candidates.ErrUnsupported):
		e.eliminate(cache.Unsupported, strings.TrimPrefix(err.Error(), errBuild.Error()+": "))
	case errors.Is(err, rig.ErrWrong):
		e.eliminate(cache.Wrong, err.Error())
	case errors.Is(err, rig.ErrBlocks) && e.NeverBlocks:
		return fmt.Errorf("%s cannot be timed: %w", e.FullName(), err)
	case errors.Is(err, errBuild), errors.Is(err, rig.ErrLaunch), errors.Is(err, rig.ErrBlocks):
		e.eliminate(cache.Failed, err.Error())
	default:
		return fmt.Errorf("%s: %w", e.FullName(), err)
	}
	return nil
}

// lacksMemory reports whether err is a failure to allocate. A request that is too big counts too, because it may
// be too big only for the engine's own memory limit.
func lacksMemory(err error) bool {
	return errors.Is(err, device.ErrOutOfMemory) || errors.Is(err, device.ErrTooBig)
}

// noteMemoryShortage remembers the first entrant that could not run for lack of memory. It ignores other errors.
func (r *race) noteMemoryShortage(e *entry, err error) {
	if r.memoryShortage == nil && lacksMemory(err) {
		r.memoryShortage = fmt.Errorf("%s could not race: %w", e.FullName(), err)
	}
}
