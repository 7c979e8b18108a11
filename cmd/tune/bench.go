package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/internal/bench"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func benchCommand(c console) *cobra.Command {
	var (
		options                autotune.Options
		in                     inputs
		replay, borrow, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "bench [INPUT...]",
		Short: "Time the winners beside cuBLASLt, afresh",
		Long: "Time the winners beside cuBLASLt's first heuristic choice and the best of its list, on new samples.\n" +
			"A shape that the database has not decided is tuned first.",
		Example: "  tune bench shapes.csv\n  tune bench shapes.csv --replay",
		RunE: func(cmd *cobra.Command, files []string) (err error) {
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			if items = slices.DeleteFunc(items, func(it workload.Item) bool { return it.Shape.FLOPs() == 0 }); len(items) == 0 {
				return usagef("there is nothing to time: give a file, --preset or --shape, with no dimension zero")
			}
			options.NoShipped = true // so that its figures are of races on this machine, or of databases that it is given
			if borrow {
				options.OnMiss = autotune.Untimed
			}
			engine, err := openTuner(c, options)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, engine.Close()) }()
			b, err := bench.New(engine, cmp.Or(options.CuBLASLt, os.Getenv("GEMMTUNE_CUBLASLT")), rig.Method{WarmCache: options.WarmCache, BackToBack: options.BackToBack})
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, b.Close()) }()
			if replay {
				rows, err := replayAll(cmd.Context(), c, engine, b, items)
				return errors.Join(err, printReplays(c, rows, asJSON))
			}
			rows, err := measureAll(cmd.Context(), c, engine, b, items)
			return errors.Join(err, printTimings(c, rows, asJSON))
		},
	}
	in.addFlags(cmd)
	tunerFlags(cmd, &options)
	jsonFlag(cmd, &asJSON)
	cmd.Flags().Lookup("no-shipped").Hidden = true
	cmd.Flags().BoolVar(&replay, "replay", false, "time each group, and all, as a workload: in order, each shape count times")
	cmd.Flags().BoolVar(&borrow, "borrow", false, "tune nothing, and time what an undecided shape borrows, or else its default")
	return cmd
}

// measureAll goes on past a shape that fails, and returns what it finished.
func measureAll(ctx context.Context, c console, engine *autotune.Engine, b *bench.Bench, items []workload.Item) (rows []timing, err error) {
	progress := newProgress(c)
	for i, item := range items {
		progress.begin(item.Shape, i, len(items))
		var result bench.Result
		plan, err := engine.DispatchContext(ctx, item.Shape)
		if err == nil {
			result, err = b.Measure(ctx, plan)
		}
		if progress.clear(); ctx.Err() != nil {
			return rows, errors.New("interrupted")
		} else if err != nil {
			c.notef("%v: %v", item.Shape, err)
			continue
		}
		rows = append(rows, timingOf(item, plan, result))
	}
	bandwidth, peaks := b.Rates()
	for _, t := range slices.Sorted(maps.Keys(peaks)) {
		c.notef("%s copies %.4g GB/s, and multiplies %v at up to %.4g TFLOP/s.", engine.Device().Info().Model, bandwidth/1e9, t, peaks[t]/1e12)
	}
	if len(rows) < len(items) {
		err = fmt.Errorf("%d of %s could not be timed", len(items)-len(rows), count(len(items), "shape"))
	}
	return rows, err
}

func replayAll(ctx context.Context, c console, engine *autotune.Engine, b *bench.Bench, items []workload.Item) (rows []replayed, err error) {
	progress := newProgress(c)
	defer progress.clear()
	steps := map[workload.Item]bench.Step{}
	for i, item := range items {
		progress.begin(item.Shape, i, len(items))
		plan, err := engine.DispatchContext(ctx, item.Shape)
		if err != nil {
			return nil, err
		}
		steps[item] = bench.Step{Plan: plan, Count: item.Count}
	}
	for name, members := range groups(items, func(it workload.Item) string { return it.Group }) {
		var workload []bench.Step
		for _, item := range members {
			workload = append(workload, steps[item])
		}
		result, err := b.Replay(ctx, workload)
		if err != nil {
			return rows, fmt.Errorf("replaying %s: %w", name, err)
		}
		if rows = append(rows, replayedOf(name, "eager", result.Eager)); result.Graph.Ours != 0 {
			rows = append(rows, replayedOf(name, "graph", result.Graph))
		}
	}
	return rows, nil
}
