package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/bench"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/workload"
)

const benchHelp = `Benchmark the tuned kernels against cuBLASLt.

A shape with no fresh decision is tuned first, and the shipped decisions are not used. Only with
--graph does that race time graphs too, and a decision that was not timed in a graph is then raced
again briefly.

Every time is measured anew, because the times stored during tuning favour the winner. The columns are:

  µs           the tuned kernel's median time
  DEFAULT      the time of the first algorithm that cuBLASLt's heuristic suggests
  BEST LISTED  the time of the fastest algorithm that the heuristic suggests
  FLOOR        the roofline bound, at the peak bandwidth and FLOP/s measured in this run
  SPEED-UP     DEFAULT divided by the tuned kernel's time
  NOISE        the difference between two measurements of DEFAULT

For FP8, cuBLASLt gets the same scales. Where it needs M or the scales padded, they are padded before
the timing, and the row says so. Where it has no algorithm, the row has only the tuned kernel's time,
and the summary and --replay leave the shape out.

cuBLASLt has no SiLU or SwiGLU. For those epilogues, DEFAULT and BEST LISTED are the times of cuBLASLt's
GEMM followed by gemmtune's elementwise kernel.

With --batch-invariant, cuBLASLt is not constrained, so SPEED-UP shows what invariance costs. A grouped
shape's DEFAULT is constrained, however, so compare its µs with those of a run without the flag.

gemmtune runs no grouped GEMM on cuBLASLt. For such a shape, DEFAULT is its own default, which is the
kernel that runs when nothing is tuned, and FLOOR counts only the experts that get rows. Such shapes
have a summary of their own, in which OF FLOOR is FLOOR divided by the tuned kernel's time.

On the host device, the CPU kernels take the place of cuBLASLt.` + inputHelp

const benchExample = `  # Benchmark each shape by itself.
  tune bench shapes.csv

  # Benchmark each shape as a server decodes: replayed from a CUDA graph.
  tune bench shapes.csv --graph

  # Benchmark the shapes in sequence, as a model would run them.
  tune bench shapes.csv --replay`

// benchFlags holds the flags of 'tune bench'.
type benchFlags struct {
	inputs  inputs
	options autotune.Options
	graph   bool
	replay  bool
	borrow  bool
	asJSON  bool
}

func benchCommand(c console) *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:     "bench [INPUT...]",
		Short:   "Benchmark the tuned kernels against cuBLASLt",
		Long:    benchHelp,
		Example: benchExample,
		RunE:    func(cmd *cobra.Command, files []string) error { return f.run(cmd.Context(), c, files) },
	}
	f.inputs.addFlags(cmd)
	tuningFlags(cmd, &f.options)
	jsonFlag(cmd, &f.asJSON)

	flags := cmd.Flags()
	flags.Lookup("no-shipped").Hidden = true // it is always in effect
	flags.BoolVar(&f.graph, "graph", false, "time launches that are replayed from a CUDA graph, instead of eager ones")
	flags.BoolVar(&f.replay, "replay", false,
		"time each group of shapes, and then all of them, as one workload that runs each shape its count of times")
	flags.BoolVar(&f.borrow, "borrow", false,
		"do not tune: a shape with no decision borrows a similar shape's kernel, or else runs its default")
	return cmd
}

func (f *benchFlags) run(ctx context.Context, c console, files []string) (err error) {
	if f.graph && f.replay {
		return usagef("--graph and --replay do not go together: --replay always times both eager launches and a graph")
	}
	items, err := f.inputs.read(ctx, c, files)
	if err != nil {
		return err
	}
	items = filter(items, func(item workload.Item) bool { return item.Shape.FLOPs() != 0 })
	if len(items) == 0 {
		return usagef("there is nothing to time: give an input file, --preset or --shape (a shape with a size of 0 is skipped)")
	}

	options := f.engineOptions()
	engine, err := openTuningEngine(c, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	if f.graph && engine.Device().Info().Address == device.Host {
		return usagef("--graph needs a GPU, because the host device has no CUDA graphs")
	}

	method := rig.Method{WarmCache: options.WarmCache, BackToBack: options.BackToBack}
	b, err := bench.New(engine, resolveCuBLASLt(options.CuBLASLt), method, f.graph)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()

	if f.replay {
		rows, err := replayGroups(ctx, c, engine, b, items)
		return errors.Join(err, printReplays(c, rows, f.asJSON))
	}
	rows, err := measureShapes(ctx, c, engine, b, items)
	return errors.Join(err, printTimings(c, rows, f.asJSON))
}

// engineOptions returns the options of the engine whose plans are measured.
func (f *benchFlags) engineOptions() autotune.Options {
	o := f.options
	// The results should reflect races on this machine, or databases that the user chose, and nothing else.
	o.NoShipped = true
	// TimeGraphs races a decision again if it has no graph times, which would replace what was to be measured.
	o.TimeGraphs = f.graph
	if f.borrow {
		o.OnMiss = autotune.Untimed
	}
	return o
}

// measureShapes benchmarks each shape by itself. It continues past a shape that fails, and returns the rows that
// it finished even with an error.
func measureShapes(
	ctx context.Context, c console, engine *autotune.Engine, b *bench.Bench, items []workload.Item,
) ([]timing, error) {
	var rows []timing
	progress := newProgress(c)
	for i, item := range items {
		progress.startShape(item.Shape, i, len(items))
		plan, result, err := measureShape(ctx, engine, b, item.Shape)
		progress.clear()

		if ctx.Err() != nil {
			return rows, errors.New("interrupted")
		}
		if err != nil {
			c.notef("%v: %v", item.Shape, err)
			continue
		}
		rows = append(rows, newTiming(item, plan, result))
	}

	bytesPerSecond, flopsPerSecond := b.PeakRates()
	for _, t := range slices.Sorted(maps.Keys(flopsPerSecond)) {
		c.notef("Peak rates on %s: %.4g GB/s for a copy, and %.4g TFLOP/s for a GEMM in %v.",
			engine.Device().Info().Model, bytesPerSecond/1e9, flopsPerSecond[t]/1e12, t)
	}

	if failed := len(items) - len(rows); failed > 0 {
		return rows, fmt.Errorf("%d of %s could not be timed", failed, plural(len(items), "shape"))
	}
	return rows, nil
}

func measureShape(
	ctx context.Context, engine *autotune.Engine, b *bench.Bench, shape gemm.Shape,
) (*autotune.Plan, bench.Result, error) {
	plan, err := engine.DispatchContext(ctx, shape)
	if err != nil {
		return nil, bench.Result{}, err
	}
	result, err := b.Measure(ctx, plan)
	return plan, result, err
}

// replayGroups benchmarks each group of shapes, and then all the shapes, as one workload.
func replayGroups(
	ctx context.Context, c console, engine *autotune.Engine, b *bench.Bench, items []workload.Item,
) ([]replayed, error) {
	progress := newProgress(c)
	defer progress.clear()

	stepOf := map[workload.Item]bench.Step{}
	for i, item := range items {
		progress.startShape(item.Shape, i, len(items))
		plan, err := engine.DispatchContext(ctx, item.Shape)
		if err != nil {
			return nil, err
		}
		stepOf[item] = bench.Step{Plan: plan, Count: item.Count}
	}

	var rows []replayed
	noted := map[workload.Item]bool{}
	for group, members := range groupsThenAll(items, func(item workload.Item) string { return item.Group }) {
		var steps []bench.Step
		for _, item := range members {
			steps = append(steps, stepOf[item])
		}
		result, err := b.Replay(ctx, steps)
		if err != nil {
			return rows, fmt.Errorf("replaying the group %s: %w", group, err)
		}

		rows = append(rows, newReplays(group, result)...)

		for i, item := range members {
			if note := baselineNote(result.Baselines[i]); note != "" && !noted[item] {
				noted[item] = true
				progress.clear()
				c.notef("%v: %s", item.Shape, note)
			}
		}
	}
	if len(rows) == 0 {
		return nil, errors.New("there is nothing to compare, because cuBLASLt has no algorithm for any of the shapes")
	}
	return rows, nil
}
