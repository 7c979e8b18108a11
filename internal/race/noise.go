package race

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/internal/rig"
)

const (
	// maxIdleProbes is how many times a race probes a busy device before it starts anyway. Work that the race's
	// own caller had queued usually ends in that time.
	maxIdleProbes = 30
	// launchJitter is how much the time of a launch varies even on an idle device. That part of a spread is never
	// counted as noise.
	launchJitter = 500 * time.Nanosecond
)

// waitForIdleDevice waits briefly for other work on the device to end. If the work goes on, the race runs anyway,
// and its result reports the work as noise.
func (r *race) waitForIdleDevice(ctx context.Context) error {
	for range maxIdleProbes {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		busy, err := r.probeForOtherWork()
		r.busyAtStart = busy
		if busy == nil {
			return err
		}
	}
	return nil
}

// probeForOtherWork returns busy if other work is running on the device, or err if the probe itself failed.
func (r *race) probeForOtherWork() (busy, err error) {
	err = r.harness.CheckIdle()
	if errors.Is(err, rig.ErrBusy) {
		return err, nil
	}
	return nil, err
}

// testForNoise decides whether the finalists' times can be trusted, and sets r.finalNoise accordingly. It returns
// an error only if the device could not be probed.
func (r *race) testForNoise(finalists []*entry) error {
	busy, err := r.probeForOtherWork()
	r.finalNoise = cmp.Or(busy, checkSpread(finalists, r.rules.NoiseLimit))
	return err
}

// checkSpread returns an error if most of the finalists have samples that spread by more than limit, as a
// fraction of their median. A single kernel whose times vary is no sign of a busy device.
func checkSpread(finalists []*entry, limit float64) error {
	var spreads []float64
	for _, e := range fastestFirst(finalists) {
		spreads = append(spreads, float64(e.measuredSpread()-launchJitter)/float64(e.samples.median()))
	}
	if len(spreads) == 0 {
		return nil
	}

	slices.Sort(spreads)
	typical := spreads[(len(spreads)-1)/2]
	if typical <= limit {
		return nil
	}
	return fmt.Errorf("the finalists' times vary by %.0f%%, and the limit is %.0f%%", 100*typical, 100*limit)
}
