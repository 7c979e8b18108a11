// Package bench times an engine's plans beside cuBLASLt, on samples of its own.
//
// A race's times flatter its winner, who was chosen for them. So nothing here uses them.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/rig"
)

const (
	// A sample repeats a launch to fill sampleTime, within what the driver's queue holds.
	sampleTime, maxLaunches = time.Millisecond, 48
	// heats is the rounds in which the best of the heuristic's list is found, and rounds those that count.
	heats, rounds = 5, 24
	// tries is how often a shape is timed while other work disturbs it.
	tries = 3
)

// Bench is the instruments for one engine. One goroutine uses it at a time.
type Bench struct {
	method   rig.Method
	rig      *rig.Rig
	baseline *baseline
	roof     roof
}

// Result is the median times of one shape.
type Result struct {
	Ours, Default, HeuristicBest time.Duration
	// Again is the default a second time. How far it is from the first is the noise.
	Again time.Duration
	// Floor is the longer of the times to move the operands and to multiply them, at the device's best rates.
	Floor time.Duration
	// Inexact, if not nil, says how the default fails the check that our plan must pass.
	Inexact error
}

// SpeedUp is our speed over the default's.
func (r Result) SpeedUp() float64 { return float64(r.Default) / float64(r.Ours) }

// OverBest is our speed over that of the best on the heuristic's list.
func (r Result) OverBest() float64 { return float64(r.HeuristicBest) / float64(r.Ours) }

// Noise is the default's difference from itself, as a fraction.
func (r Result) Noise() float64 { return math.Abs(float64(r.Again)/float64(r.Default) - 1) }

// New returns a bench on an engine's device. The place is cuBLASLt's, as in [autotune.Options].
func New(engine *autotune.Engine, place string, method rig.Method) (*Bench, error) {
	baseline, err := openBaseline(engine.Device(), place)
	if err != nil {
		return nil, err
	}
	b := &Bench{method: method, baseline: baseline, roof: roof{flopsPerSecond: map[gemm.Type]float64{}}}
	if b.rig, err = rig.New(engine.Device()); err != nil {
		return nil, errors.Join(err, baseline.close())
	}
	return b, nil
}

// Close releases the bench.
func (b *Bench) Close() error { return errors.Join(b.rig.Close(), b.baseline.close()) }

// kernelOf runs a plan as its users do.
func kernelOf(plan *autotune.Plan) candidates.Kernel {
	return candidates.Kernel{Launch: func(stream *device.Stream, o device.Operands, _ device.Buffer) error { return plan.Run(stream, o) }}
}

// Measure checks a plan and its baselines, and times them in turn.
func (b *Bench) Measure(ctx context.Context, plan *autotune.Plan) (r Result, err error) {
	shape := plan.Shape()
	if r.Floor, err = b.floor(ctx, shape); err != nil {
		return r, err
	}
	list, err := b.baseline.list(shape)
	defer func() { err = errors.Join(err, release(list)) }()
	if err != nil {
		return r, err
	}
	err = b.withScratch(ctx, shape, func(scratch *rig.Scratch) error {
		ours := kernelOf(plan)
		if err := scratch.Check(ctx, ours); err != nil {
			return fmt.Errorf("%s: %w", plan.Winner(), err)
		}
		// The baselines are timed even if they are less exact than we allow ourselves to be.
		var running []candidates.Kernel
		for i, k := range list {
			switch err := scratch.Check(ctx, k); {
			case i > 0 && errors.Is(err, rig.ErrLaunch):
				continue
			case err != nil && !errors.Is(err, rig.ErrWrong):
				return fmt.Errorf("the baseline: %w", err)
			case i == 0:
				r.Inexact = err
			}
			running = append(running, k)
		}
		for range tries {
			if err = r.time(ctx, scratch, ours, running); !errors.Is(err, rig.ErrBusy) {
				break
			}
		}
		return err
	})
	return r, err
}

func (r *Result) time(ctx context.Context, scratch *rig.Scratch, ours candidates.Kernel, list []candidates.Kernel) error {
	times, err := interleave(ctx, scratch, heats, list...)
	if err != nil {
		return err
	}
	best := list[slices.Index(times, slices.Min(times))]
	if times, err = interleave(ctx, scratch, rounds, ours, list[0], best, list[0]); err != nil {
		return err
	}
	r.Ours, r.Default, r.HeuristicBest, r.Again = times[0], times[1], times[2], times[3]
	return scratch.Quiet()
}

func (b *Bench) withScratch(ctx context.Context, shape gemm.Shape, f func(*rig.Scratch) error) error {
	scratch, err := b.rig.NewScratch(ctx, shape, b.method)
	if err != nil {
		return err
	}
	return errors.Join(f(scratch), scratch.Close())
}

// interleave returns the median time of each kernel, which must have been launched before.
func interleave(ctx context.Context, scratch *rig.Scratch, rounds int, kernels ...candidates.Kernel) ([]time.Duration, error) {
	// All get samples of as many launches, so that any error in what is taken off touches them alike.
	var slowest time.Duration
	for _, k := range kernels {
		lone, err := scratch.Time(ctx, k, 1)
		if err != nil {
			return nil, err
		}
		slowest = max(slowest, lone)
	}
	launches := int(min(max(sampleTime/slowest, 1), maxLaunches))
	return medians(rounds, len(kernels), func(i int) (time.Duration, error) { return scratch.Time(ctx, kernels[i], launches) })
}

// medians samples each of n contenders once a round. The order is shuffled, so that none always
// inherits the heat of the same rival.
func medians(rounds, n int, sample func(i int) (time.Duration, error)) ([]time.Duration, error) {
	random, samples := rand.New(rand.NewPCG(1, 1)), make([][]time.Duration, n)
	for range rounds {
		for _, i := range random.Perm(n) {
			each, err := sample(i)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], each)
		}
	}
	var all []time.Duration
	for _, s := range race.Steady(samples) {
		slices.Sort(s)
		all = append(all, (s[(rounds-1)/2]+s[rounds/2])/2)
	}
	return all, nil
}

// GeometricMean returns that of a figure over some results.
func GeometricMean(results []Result, figure func(Result) float64) float64 {
	sum := 0.0
	for _, r := range results {
		sum += math.Log(figure(r))
	}
	return math.Exp(sum / float64(len(results)))
}
