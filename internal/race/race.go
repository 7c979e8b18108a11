// Package race finds the fastest correct candidate for a shape.
//
// [Run] lists the stages of a race, and each stage has a file of its own. The package reaches the device only
// through a [Harness], so its tests run on a simulated device. The rules are explained in docs/race.md.
//
// Throughout the package, the leader is the fastest entrant so far. A sample is one measurement of an entrant: the
// time of a series of launches, divided by their number.
package race

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// Run checks and times the entrants, and ranks them. The default should be the first entrant.
//
// If the context ends or the device fails, Run returns the cause, together with a ranking by the times that it
// had measured until then.
func Run(
	ctx context.Context, harness Harness, rules Rules, entrants []Entrant, supervision Supervision,
) (result Result, err error) {
	r := &race{harness: harness, rules: rules, supervision: supervision}
	r.entries, r.baselines = supervision.newEntries(entrants)
	defer func() { err = r.cleanUp(err) }()

	// Other work on the device would distort the times, so give it a moment to end.
	if err := r.waitForIdleDevice(ctx); err != nil {
		return r.cutShort(ctx, err)
	}
	if r.busyAtStart != nil && rules.OnlyIfIdle {
		return r.result(), nil
	}

	// Check each entrant's output, and take a few samples of those that pass.
	if err := r.screen(ctx); err != nil {
		return r.cutShort(ctx, err)
	}

	// Try configurations that are similar to each family's best.
	if err := r.searchNeighbours(ctx); err != nil {
		return r.cutShort(ctx, err)
	}

	// Try the fastest kernels with programmatic dependent launch.
	if err := r.tryPDL(ctx); err != nil {
		return r.cutShort(ctx, err)
	}

	// Time the fastest entrants and the default again, with more samples and perhaps in graphs, and test the times for noise.
	if err := r.runFinal(ctx); err != nil {
		return r.cutShort(ctx, err)
	}

	// Choose the winner, and rank the other entrants behind it.
	return r.result(), nil
}

// NotRun returns the result of a race that could not start. It lists every entrant, and has no winner.
func NotRun(entrants []Entrant, supervision Supervision) Result {
	entries, _ := supervision.newEntries(entrants)
	return Result{Ranking: rank(entries, false)}
}

// Rules set how much work each stage of a race does.
type Rules struct {
	// MaxPerFamily is the most entrants of one family that are screened. Zero means no limit.
	MaxPerFamily int
	// SampleTime is how long a sample should last. A faster kernel is launched repeatedly to fill that time.
	SampleTime time.Duration
	// Routings is the number of routings on which the harness times a grouped shape, and zero for any other shape.
	// A sample has the same number of launches for each of them, and at least one.
	Routings int

	// MaxNeighbours is the most neighbours that the search tries for one entrant. Zero turns the search off.
	MaxNeighbours int
	// SearchTime is the time after which the search tries no more neighbours.
	SearchTime time.Duration

	// MaxFinalists is the most entrants in the final, not counting the default.
	MaxFinalists int
	// MaxRounds is the most rounds of the final. A round takes one sample of each finalist.
	MaxRounds int
	// FinalTime is how long the final should last. If the launches are long, the final has fewer rounds.
	FinalTime time.Duration

	// Graphs also times the finalists as replays of CUDA graphs. The winner must then hold up in both ways.
	Graphs bool

	// NoiseLimits are how much the times may vary and still be trusted.
	NoiseLimits rig.NoiseLimits
	// OnlyIfIdle ends the race at once if other work is on the device, because only a trusted result is of use.
	OnlyIfIdle bool
}

// sampleLaunches returns how many launches the harness makes for a sample that asks for at most the given number.
func (r Rules) sampleLaunches(most int) int {
	routings := max(r.Routings, 1)
	return max(most/routings, 1) * routings
}

// Harness checks and times kernels on a device. Outside tests it is a [rig.Scratch], whose methods document the
// errors.
type Harness interface {
	// Check returns an error unless the kernel computes the shape correctly.
	Check(ctx context.Context, kernel candidates.Kernel) error
	// Sample takes one sample, and returns the time of one launch.
	Sample(ctx context.Context, series *rig.Series) (time.Duration, error)
	// CheckIdle returns an error if other work is running on the device, or has disturbed a sample.
	CheckIdle(ctx context.Context) error
	// Paused returns the time that has gone on letting the program use the device.
	Paused() time.Duration
}

// Entrant is a candidate in a race. An entrant that already has an Outcome is not run, and is only copied to the
// ranking.
type Entrant struct {
	cache.Entrant

	// AtLeast, if not zero, is a lower bound on the candidate's time.
	AtLeast time.Duration
	// BuiltIn says that the candidate is known to be sound, and that its launches never wait for the device. If it
	// fails, the cause is likely to pass.
	BuiltIn bool
	// Baseline says that the candidate is only timed beside the finalists. It may be inexact, and is not ranked.
	Baseline bool
	// TwinName is the full name of the candidate that launches the same kernel without PDL, if this one uses PDL.
	TwinName string
	// NeighboursTried says that the candidate's neighbours have been tried, in this race or in an earlier one.
	NeighboursTried bool
	// Err is set if the entrant stands for a family that failed to offer any candidates, and says why.
	Err error

	// Build builds the candidate's kernel.
	Build func() (candidates.Kernel, error)
	// Sibling returns the entrant for another candidate of the same family.
	Sibling func(candidates.Candidate) Entrant
}

// Result is the ranking that a race produced, and any reasons not to store it.
type Result struct {
	// Ranking has the order of [cache.Decision.Entrants]. If its first entrant is not timed, there is no winner.
	Ranking []cache.Entrant
	// BaselineMicros is the time of the entrant that was a Baseline, or zero if none was timed.
	BaselineMicros float64
	// Noise, if not nil, says why the times cannot be trusted.
	Noise error
	// Absent, if not nil, names an entrant that could not run for lack of memory, or because of a stream capture.
	// That entrant might win at another time.
	Absent error
}

// race is the state of one call of [Run].
type race struct {
	harness     Harness
	rules       Rules
	supervision Supervision
	entries     []*entry
	baselines   []*entry

	defaultAtStart time.Duration // the default's time in the screening, or zero
	busyAtStart    error         // describes other work that was still on the device when the screening began
	finalNoise     error         // says why the times of the latest final cannot be trusted
	absent         error         // becomes Result.Absent
}

// result ranks the entrants by the samples that they have.
func (r *race) result() Result {
	result := Result{Noise: cmp.Or(r.busyAtStart, r.finalNoise), Absent: r.absent}
	result.Ranking = rank(r.entries, result.Noise != nil)
	for _, baseline := range r.baselines {
		if baseline.Outcome == cache.Finalist {
			result.BaselineMicros = micros(baseline.samples.median())
		}
	}
	return result
}

// cutShort returns the result and the error of a race whose current stage has failed with cause.
func (r *race) cutShort(ctx context.Context, cause error) (Result, error) {
	outOfTime := errors.Is(ctx.Err(), context.DeadlineExceeded)
	if outOfTime && len(fastestFirst(r.entries)) > 0 {
		// The caller may still use the times measured so far, so they must pass the same test as a final's.
		if err := r.testForNoise(ctx, chooseFinalists(r.entries, r.rules.MaxFinalists)); err != nil {
			return r.result(), err
		}
	}
	return r.result(), cause
}

// cleanUp tells the supervisor that the race is over, and releases every kernel. It returns the race's error if
// there is one, and otherwise the first error from releasing a kernel.
func (r *race) cleanUp(raceErr error) error {
	// If the device was lost, the candidate that ran last is to blame, so the supervisor must keep its name.
	if !errors.Is(raceErr, device.ErrLost) {
		r.supervision.announce("")
	}

	firstErr := raceErr
	for _, e := range slices.Concat(r.entries, r.baselines) {
		if err := e.kernel.Release(); err != nil && firstErr == nil {
			firstErr = fmt.Errorf("releasing %s: %w", e.FullName(), err)
		}
	}
	return firstErr
}
