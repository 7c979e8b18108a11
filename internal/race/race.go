// Package race finds the fastest correct candidate for a shape.
//
// Each entrant is checked and then screened with a few samples, and so are the neighbours of the
// best. Those that lead and the default meet in a final, whose samples are interleaved so that
// drifting clocks touch all alike.
package race

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/rig"
)

const (
	// maxLaunches keeps a sample well within the driver's queue of pending launches.
	maxLaunches = 48
	// A first, lone launch is a rough guide: only an entrant this many times slower than the leader,
	// plus roughSlack, is dropped on it.
	roughFactor, roughSlack = 2, 10 * time.Microsecond
	// screenSamples is the fewest whose median survives one outlier.
	screenSamples = 3
	// finalWindow is how many times slower than the leader a screened entrant may be, and still win.
	finalWindow = 1.3
	// quietLooks is how often a race looks for an idle device before it starts regardless. The work
	// that its caller had queued usually ends within them.
	quietLooks = 30
)

// Rules size a race.
type Rules struct {
	Field     int           // the most entrants of one family that are screened, or zero for all
	Finalists int           // at most, besides the default
	Rounds    int           // of the final, at most
	Final     time.Duration // what a final of long launches cuts its rounds to fit
	Sample    time.Duration // what a sample repeats a short launch to fill
	Breadth   int           // the most neighbours that are tried of one runner
	Search    time.Duration // after which no more are
	// NoiseLimit is the finalists' typical spread, relative to their median, that makes a race noisy.
	NoiseLimit float64
}

// Track is where kernels run. Its errors are those of [rig.Scratch].
type Track interface {
	Check(context.Context, candidates.Kernel) error
	Time(ctx context.Context, k candidates.Kernel, launches int) (time.Duration, error)
	Quiet() error
}

// Entrant is a candidate in a race. One that comes with an outcome is only carried into the result.
type Entrant struct {
	cache.Entrant
	AtLeast time.Duration
	// Async is for a candidate that is known not to wait for the device. If it seems to, the fault is
	// the machine's.
	Async bool
	// Searched is for a candidate whose neighbours have been tried before.
	Searched bool
	// Err is what kept an entrant's family from offering anything.
	Err   error
	Build func() (candidates.Kernel, error)
	// Sibling returns the entrant for another candidate of the same family.
	Sibling func(candidates.Candidate) Entrant
}

// Result is how a race went.
type Result struct {
	// Ranking is as in [cache.Decision]. If its first entrant is not timed, there is no winner.
	Ranking []cache.Entrant
	// Noise, if not nil, says why the times cannot be trusted.
	Noise error
	// Shortage, if not nil, says who was left out for lack of memory, and might win another time.
	Shortage error
}

type runner struct {
	Entrant
	kernel   candidates.Kernel
	launches int // in a sample
	samples  samples
	scatter  time.Duration // the spread of a final's samples, before they were steadied
}

type race struct {
	track       Track
	rules       Rules
	supervision Supervision
	runners     []*runner
	// crowded is the other work that was there at the start, and noise what spoilt the last final.
	crowded, noise error
	shortage       error
}

// Run races the entrants, of which the default should come first. If the context ends or the device
// fails, it returns the cause, along with a ranking by what had been measured.
func Run(ctx context.Context, track Track, rules Rules, entrants []Entrant, supervision Supervision) (result Result, err error) {
	r := &race{track: track, rules: rules, supervision: supervision, runners: supervision.newRunners(entrants)}
	defer func() {
		if !errors.Is(err, device.ErrLost) { // or the last turn's candidate is to blame
			r.supervision.announce("")
		}
		for _, runner := range r.runners {
			if failure := runner.kernel.Release(); failure != nil && err == nil {
				err = fmt.Errorf("releasing %s: %w", runner.FullName(), failure)
			}
		}
	}()
	for _, stage := range []func(context.Context) error{r.awaitQuiet, r.screen, r.search, r.overlap, r.final} {
		if err = stage(ctx); err != nil {
			break
		}
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && len(byTime(r.runners)) > 0 {
		// What was measured may yet be used, so it must pass the same test as a final.
		err = cmp.Or(r.judge(chooseFinalists(r.runners, rules.Finalists)), err)
	}
	return Result{rank(r.runners), cmp.Or(r.crowded, r.noise), r.shortage}, err
}

// NotRun returns the result of a race that could not start.
func NotRun(entrants []Entrant, supervision Supervision) Result {
	return Result{Ranking: rank(supervision.newRunners(entrants))}
}

func (r *race) awaitQuiet(ctx context.Context) (err error) {
	for range quietLooks {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if r.crowded, err = r.look(); r.crowded == nil {
			break
		}
	}
	return err
}

// look tells other work on the device from its failure.
func (r *race) look() (busy, err error) {
	if err = r.track.Quiet(); errors.Is(err, rig.ErrBusy) {
		return err, nil
	}
	return nil, err
}

func (r *race) screen(ctx context.Context) error {
	var leader time.Duration // zero until there is one
	screened := map[string]int{}
	for _, runner := range r.runners {
		switch {
		case runner.Outcome != "":
			r.noteShortage(runner, runner.Err)
			continue
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case leader > 0 && !runner.Default && float64(runner.AtLeast) > finalWindow*float64(leader):
			runner.retire(cache.Hopeless, fmt.Sprintf("it needs at least %v", runner.AtLeast))
			continue
		case r.rules.Field > 0 && screened[runner.Family] == r.rules.Field:
			continue
		}
		if err := r.settle(runner, r.admit(ctx, runner, leader)); err != nil {
			return err
		}
		if len(runner.samples) > 0 {
			screened[runner.Family]++
			leader = min(cmp.Or(leader, math.MaxInt64), runner.samples.median())
		}
	}
	return nil
}

// errBuild marks an entrant's failure to build.
var errBuild = errors.New("build failed")

func (r *race) check(ctx context.Context, runner *runner) error {
	r.supervision.announce(runner.FullName())
	kernel, err := runner.Build()
	if err != nil {
		return fmt.Errorf("%w: %w", errBuild, err)
	}
	runner.kernel = kernel
	return r.track.Check(ctx, kernel)
}

// admit builds, checks and screens a runner.
func (r *race) admit(ctx context.Context, runner *runner, leader time.Duration) error {
	if err := r.check(ctx, runner); err != nil {
		return err
	}
	if err := r.sample(ctx, runner, &runner.samples); err != nil {
		return err
	}
	runner.Outcome = cache.Screened
	rough := runner.samples[0]
	if leader > 0 && rough > roughFactor*leader+roughSlack {
		// A second look, lest one interruption cost a good entrant its place.
		if err := r.sample(ctx, runner, &runner.samples); err != nil {
			return err
		}
		if rough = slices.Min(runner.samples); rough > roughFactor*leader+roughSlack {
			return nil
		}
	}
	runner.launches = int(min(max(r.rules.Sample/rough, 1), maxLaunches))
	var screened samples
	if runner.launches == 1 {
		screened = samples{rough}
	}
	// Two samples are enough to show that an entrant is far from the final.
	for len(screened) < screenSamples && (len(screened) < 2 || leader == 0 || float64(slices.Min(screened)) <= finalWindow*float64(leader)) {
		if err := r.sample(ctx, runner, &screened); err != nil {
			return err
		}
	}
	runner.samples = screened
	return nil
}

func (r *race) sample(ctx context.Context, runner *runner, into *samples) error {
	r.supervision.announce(runner.FullName())
	each, err := r.track.Time(ctx, runner.kernel, runner.launches)
	if err == nil {
		*into = append(*into, each)
	}
	return err
}

// settle retires a runner for an error that is its own fault, and returns any other.
func (r *race) settle(runner *runner, err error) error {
	switch {
	case err == nil:
	case errors.Is(err, device.ErrLost):
		return fmt.Errorf("%s: %w", runner.FullName(), err)
	case lacksMemory(err):
		r.noteShortage(runner, err)
		runner.retire(cache.Failed, err.Error())
	case errors.Is(err, candidates.ErrUnsupported):
		runner.retire(cache.Unsupported, strings.TrimPrefix(err.Error(), errBuild.Error()+": "))
	case errors.Is(err, rig.ErrWrong):
		runner.retire(cache.Wrong, err.Error())
	case errors.Is(err, rig.ErrBlocks) && runner.Async:
		return fmt.Errorf("%s cannot be timed: %w", runner.FullName(), err)
	case errors.Is(err, errBuild), errors.Is(err, rig.ErrLaunch), errors.Is(err, rig.ErrBlocks):
		runner.retire(cache.Failed, err.Error())
	default:
		return fmt.Errorf("%s: %w", runner.FullName(), err)
	}
	return nil
}

// lacksMemory includes a request that is too big, because an engine's own limit may have made it so.
func lacksMemory(err error) bool {
	return errors.Is(err, device.ErrOutOfMemory) || errors.Is(err, device.ErrTooBig)
}

func (r *race) noteShortage(runner *runner, err error) {
	if r.shortage == nil && lacksMemory(err) {
		r.shortage = fmt.Errorf("%s could not race: %w", runner.FullName(), err)
	}
}

func (r *runner) retire(outcome cache.Outcome, reason string) {
	r.Outcome, r.Reason, r.samples = outcome, reason, nil
}
