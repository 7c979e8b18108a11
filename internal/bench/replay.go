package bench

import (
	"context"
	"errors"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/candidates/native"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// replayRounds is few, because each is a whole workload.
const replayRounds = 7

// Step is a plan, and how often a workload runs it.
type Step struct {
	Plan  *autotune.Plan
	Count int
}

// Replay is the median times of a whole workload by the host's clock, so with its launches and the kernels between them.
// Of each result, only Ours, Default and Again are set. The host device has no graphs.
type Replay struct{ Eager, Graph Result }

// call is one step's operands, and the kernels of the two sides.
type call struct {
	scratch *rig.Scratch
	sides   [2]candidates.Kernel
	count   int
}

// Replay runs a workload as a model's layers would: through the steps in order, again and again, until
// each has had its count. All their operands are in memory at once.
func (b *Bench) Replay(ctx context.Context, steps []Step) (r Replay, err error) {
	// The default gets its workspace as a framework's does, with no cost a call.
	workspace, err := b.rig.Stream().Alloc(native.Workspace)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, b.rig.Stream().Free(workspace)) }()
	var calls []call
	method := b.method
	method.Unswept = true
	for _, step := range steps {
		list, listErr := b.baseline.list(step.Plan.Shape())
		defer func() { err = errors.Join(err, release(list)) }()
		if listErr != nil {
			return r, listErr
		}
		scratch, scratchErr := b.rig.NewScratch(ctx, step.Plan.Shape(), method)
		if scratchErr != nil {
			return r, scratchErr
		}
		defer func() { err = errors.Join(err, scratch.Close()) }()
		standard := candidates.Kernel{Launch: func(s *device.Stream, o device.Operands, _ device.Buffer) error {
			return list[0].Launch(s, o, workspace)
		}}
		calls = append(calls, call{scratch, [...]candidates.Kernel{kernelOf(step.Plan), standard}, step.Count})
	}
	sides := [2]func() error{func() error { return b.play(calls, 0) }, func() error { return b.play(calls, 1) }}
	if r.Eager, err = b.race(ctx, sides); err != nil {
		return r, err
	}
	gpu, isGPU := b.rig.Stream().Device().(*cuda.Device)
	if !isGPU {
		return r, nil
	}
	for i, enqueue := range sides {
		graph, captureErr := gpu.Capture(b.rig.Stream(), enqueue)
		if captureErr != nil {
			return r, captureErr
		}
		defer func() { err = errors.Join(err, graph.Close()) }()
		sides[i] = func() error { return graph.Launch(b.rig.Stream()) }
	}
	r.Graph, err = b.race(ctx, sides)
	return r, err
}

func (b *Bench) play(calls []call, side int) error {
	for layer, more := 0, true; more; layer++ {
		more = false
		for _, c := range calls {
			if layer >= c.count {
				continue
			}
			if err := c.scratch.Launch(c.sides[side]); err != nil {
				return err
			}
			more = true
		}
	}
	return nil
}

// race times our side, the default's, and the default's again.
func (b *Bench) race(ctx context.Context, sides [2]func() error) (Result, error) {
	sample := func(i int) (time.Duration, error) {
		start := time.Now()
		err := errors.Join(ctx.Err(), sides[min(i, 1)](), b.rig.Stream().Sync())
		return time.Since(start), err
	}
	if _, err := medians(1, len(sides), sample); err != nil { // to load the kernels
		return Result{}, err
	}
	times, err := medians(replayRounds, len(sides)+1, sample)
	if err != nil {
		return Result{}, err
	}
	return Result{Ours: times[0], Default: times[1], Again: times[2]}, nil
}
