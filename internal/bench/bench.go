// Package bench benchmarks an engine's plans against cuBLASLt, or against the engine's own default for a grouped shape.
//
// It takes new samples, and never uses the times that a race stored. Those times are biased in the winner's
// favour, because the winner was chosen for having the lowest.
package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/bridge"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/rig"
)

const (
	// selectionRounds is the number of rounds of samples that pick the fastest of the baseline's kernels.
	selectionRounds = 5
	// reportedRounds is the number of rounds of samples behind each reported time.
	reportedRounds = 24
	// maxAttempts is how many times a shape is timed if other work on the device keeps disturbing it.
	maxAttempts = 3
)

// Bench benchmarks plans on one engine's device. It is not safe for concurrent use.
type Bench struct {
	method   rig.Method
	inGraph  bool
	rig      *rig.Rig
	baseline baseline
	catalog  *catalog.Catalog // the engine's
	peak     peakRates
}

// New returns a Bench for the engine's device. The cublasltPath is cuBLASLt's file or folder, or "" to search
// the usual places. With inGraph, [Bench.Measure] times launches that are replayed from CUDA graphs.
func New(engine *autotune.Engine, cublasltPath string, method rig.Method, inGraph bool) (*Bench, error) {
	baseline, err := openBaseline(engine.Device(), cublasltPath)
	if err != nil {
		return nil, err
	}
	r, err := rig.New(engine.Device())
	if err != nil {
		return nil, errors.Join(err, baseline.close())
	}
	return &Bench{
		method:   method,
		inGraph:  inGraph,
		rig:      r,
		baseline: baseline,
		catalog:  bridge.ResolverOf(engine).Catalog,
		peak:     peakRates{flopsPerSecond: map[gemm.Type]float64{}},
	}, nil
}

// Close releases the Bench's resources on the device. It leaves the engine open.
func (b *Bench) Close() error { return errors.Join(b.rig.Close(), b.baseline.close()) }

// Measure checks the output of a plan and of the baseline's kernels for its shape, and then times them.
// If cuBLASLt has no kernel for an FP8 shape, Measure times the plan alone. It compares the plan of a grouped
// shape with the engine's own default.
func (b *Bench) Measure(ctx context.Context, plan *autotune.Plan) (result Result, err error) {
	result.Floor, err = b.rooflineTime(ctx, plan.Shape())
	if err != nil {
		return result, err
	}

	c, err := b.newContest(ctx, plan, b.method)
	defer func() { err = errors.Join(err, c.close()) }()
	if err != nil {
		return result, err
	}
	result.Baseline = c.notes

	if err := c.plan.check(ctx); err != nil {
		return result, fmt.Errorf("%s: %w", plan.Winner(), err)
	}
	c.baselines, err = result.checkBaselines(ctx, c.baselines)
	if err != nil {
		return result, err
	}

	for range maxAttempts {
		err = b.measureTimes(ctx, c, &result)
		if !errors.Is(err, rig.ErrBusy) {
			break
		}
	}
	return result, err
}

// checkBaselines returns the baseline kernels that can be launched, and sets r.DefaultInexact. A baseline is kept
// even if it is less accurate than a plan is allowed to be. It is an error if the first, the default, cannot run.
func (r *Result) checkBaselines(ctx context.Context, baselines []entrant) ([]entrant, error) {
	var runnable []entrant
	for i, baseline := range baselines {
		isDefault := i == 0
		err := baseline.check(ctx)
		if !isDefault && errors.Is(err, rig.ErrLaunch) {
			continue
		}
		if err != nil && !errors.Is(err, rig.ErrWrong) {
			return nil, fmt.Errorf("checking the baseline: %w", err)
		}

		if isDefault {
			r.DefaultInexact = err
		}
		runnable = append(runnable, baseline)
	}
	return runnable, nil
}

// measureTimes fills in the measured times of r. It returns a [rig.ErrBusy] if other work is using the device.
func (b *Bench) measureTimes(ctx context.Context, c *contest, r *Result) error {
	if len(c.baselines) == 0 {
		times, err := b.timeKernels(ctx, reportedRounds, c.plan)
		if err != nil {
			return err
		}
		r.Plan = times[0]
		return c.checkIdle(ctx)
	}

	if c.notes.OwnDefault != "" {
		times, err := b.timeKernels(ctx, reportedRounds, c.plan, c.baselines[0], c.baselines[0])
		if err != nil {
			return err
		}
		r.Plan, r.Default, r.DefaultAgain = times[0], times[1], times[2]
		return c.checkIdle(ctx)
	}

	times, err := b.timeKernels(ctx, selectionRounds, c.baselines...)
	if err != nil {
		return err
	}
	first := c.baselines[0]
	fastest := c.baselines[slices.Index(times, slices.Min(times))]

	times, err = b.timeKernels(ctx, reportedRounds, c.plan, first, fastest, first)
	if err != nil {
		return err
	}
	r.Plan, r.Default, r.HeuristicBest, r.DefaultAgain = times[0], times[1], times[2], times[3]
	return c.checkIdle(ctx)
}

// Compare returns the time of one plan divided by that of another, which must be for the same shape.
func (b *Bench) Compare(ctx context.Context, plan, rival *autotune.Plan) (_ float64, err error) {
	scratch, err := b.rig.NewScratch(ctx, plan.Shape(), b.method)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, scratch.Close()) }()

	first, second := entrant{planKernel(plan), scratch}, entrant{planKernel(rival), scratch}
	if err := errors.Join(first.check(ctx), second.check(ctx)); err != nil {
		return 0, err
	}
	times, err := b.timeKernels(ctx, reportedRounds, first, second)
	if err != nil {
		return 0, err
	}
	return float64(times[0]) / float64(times[1]), nil
}
