package bench

import (
	"context"
	"errors"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/stopwatch"
)

// replayRounds is the number of rounds of samples in a replay. It is small, because each sample runs a whole
// workload.
const replayRounds = 7

// Step is a plan, and the number of times that a workload runs it.
type Step struct {
	Plan  *autotune.Plan
	Count int
}

// ReplayResult holds the median times of a whole workload. They are measured by the host's clock, so they include
// launch overhead and the kernels between the GEMMs. In each Result, only Plan, Default and DefaultAgain are set.
type ReplayResult struct {
	// Eager is for kernels that are launched one by one.
	Eager Result
	// Graph is for the same launches, captured in a CUDA graph. It is zero on the host device.
	Graph Result
	// Baselines has the notes of each step. A step that has neither a baseline nor an own default is left out of both
	// workloads, and if that is so for every step, Eager and Graph are zero.
	Baselines []BaselineNotes
}

// replayStep is a kernel with its operands, and the number of times to launch it.
type replayStep struct {
	entrant
	count    int
	routings layerRoutings
}

// Replay times a workload with the engine's plans and with the baseline's first choices. It runs the steps as a
// model runs its layers: in order, again and again, until each step has run Count times. The operands of all the
// steps are in memory at once.
func (b *Bench) Replay(ctx context.Context, steps []Step) (result ReplayResult, err error) {
	// As in a framework, the baseline gets one workspace in advance, so that its calls pay nothing for it.
	stream := b.rig.Stream()
	workspace, err := stream.Alloc(baselineWorkspace)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, stream.Free(workspace)) }()

	method := b.method
	method.NoFlush = true // no L2 flush: as in a model, the other steps' launches evict each step's operands

	var planSteps, defaultSteps []replayStep
	for _, step := range steps {
		c, contestErr := b.newContest(ctx, step.Plan, method)
		defer func() { err = errors.Join(err, c.close()) }()
		if contestErr != nil {
			return result, contestErr
		}
		result.Baselines = append(result.Baselines, c.notes)
		if len(c.baselines) == 0 {
			continue
		}
		routings, uploadErr := c.uploadRoutings(stream, step.Plan.Shape())
		if uploadErr != nil {
			return result, uploadErr
		}

		first := c.baselines[0]
		if c.notes.OwnDefault == "" { // one of the engine's own kernels gets its workspace as the plan does
			first.kernel = withWorkspace(first.kernel, workspace)
		}
		planSteps = append(planSteps, replayStep{c.plan, step.Count, routings})
		defaultSteps = append(defaultSteps, replayStep{first, step.Count, routings})
	}
	if len(planSteps) == 0 {
		return result, nil
	}
	enqueuePlans := func() error { return enqueueSteps(planSteps) }
	enqueueDefaults := func() error { return enqueueSteps(defaultSteps) }

	result.Eager, err = b.timeWorkloads(ctx, enqueuePlans, enqueueDefaults)
	if err != nil {
		return result, err
	}
	if gpu, isGPU := stream.Device().(*cuda.Device); isGPU {
		result.Graph, err = b.timeGraphs(ctx, gpu, enqueuePlans, enqueueDefaults)
	}
	return result, err
}

// withWorkspace returns a kernel that always launches the given kernel with the given workspace.
func withWorkspace(kernel candidates.Kernel, workspace device.Buffer) candidates.Kernel {
	return candidates.Kernel{
		Launch: func(stream *device.Stream, operands device.Operands, _ device.Buffer) error {
			return kernel.Launch(stream, operands, workspace)
		},
	}
}

// enqueueSteps enqueues one pass of a workload, layer by layer. A step takes part in as many layers as its count.
func enqueueSteps(steps []replayStep) error {
	layers := 0
	for _, step := range steps {
		layers = max(layers, step.count)
	}

	for layer := range layers {
		for _, step := range steps {
			if layer >= step.count {
				continue
			}
			if err := step.scratch.Launch(step.routings.wrap(step.kernel, layer)); err != nil {
				return err
			}
		}
	}
	return nil
}

// timeGraphs captures each of the two workloads in a CUDA graph, and times the launches of the graphs.
func (b *Bench) timeGraphs(
	ctx context.Context, gpu *cuda.Device, enqueuePlans, enqueueDefaults func() error,
) (_ Result, err error) {
	stream := b.rig.Stream()

	planGraph, err := gpu.Capture(stream, enqueuePlans)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, planGraph.Close()) }()

	defaultGraph, err := gpu.Capture(stream, enqueueDefaults)
	if err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, defaultGraph.Close()) }()

	launchPlans := func() error { return planGraph.Launch(stream) }
	launchDefaults := func() error { return defaultGraph.Launch(stream) }
	return b.timeWorkloads(ctx, launchPlans, launchDefaults)
}

// timeWorkloads times the plans' workload, and the defaults' workload twice over to show the noise.
func (b *Bench) timeWorkloads(ctx context.Context, enqueuePlans, enqueueDefaults func() error) (Result, error) {
	workloads := []func() error{enqueuePlans, enqueueDefaults, enqueueDefaults}
	sample := func(i int) (time.Duration, error) {
		return stopwatch.Time(func() error { return errors.Join(ctx.Err(), workloads[i](), b.rig.Stream().Sync()) })
	}

	// One warm-up round of the two distinct workloads loads their kernels.
	const distinctWorkloads = 2
	if _, err := medianTimes(1, distinctWorkloads, sample); err != nil {
		return Result{}, err
	}

	times, err := medianTimes(replayRounds, len(workloads), sample)
	if err != nil {
		return Result{}, err
	}
	return Result{Plan: times[0], Default: times[1], DefaultAgain: times[2]}, nil
}
