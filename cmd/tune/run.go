package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func runCommand(c console) *cobra.Command {
	var (
		options autotune.Options
		keys    []string
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:     "run [FILE.csv...]",
		Short:   "Tune the shapes that the database has not yet decided",
		Example: "  tune run shapes.csv\n  tune run --shape 16x4096x4096:bf16:nt --effort exhaustive",
		RunE: func(cmd *cobra.Command, files []string) error {
			items, err := readInputs(cmd.Context(), c, files, keys)
			if err != nil {
				return err
			}
			if len(items) == 0 {
				return usagef("there is nothing to tune: give a CSV file or --shape")
			}
			engine, err := openTuner(c, options)
			if err != nil {
				return err
			}
			choices, err := tuneAll(cmd.Context(), c, engine, items)
			// Close would only repeat a failure to store.
			return cmp.Or(errors.Join(err, printChoices(c, choices, asJSON)), engine.Close())
		},
	}
	shapeFlag(cmd, &keys)
	layerFlags(cmd, &options)
	deviceFlags(cmd, &options)
	jsonFlag(cmd, &asJSON)
	raceFlags(cmd, &options)
	return cmd
}

// tuneAll goes on past a shape that fails, but stops at an interrupt, or when it cannot store.
// It returns what it finished either way.
func tuneAll(ctx context.Context, c console, engine *autotune.Engine, items []workload.Item) ([]choice, error) {
	var choices []choice
	start, decided, sources := time.Now(), 0, map[autotune.Source]int{}
	progress := newProgress(c, len(items))
	defer progress.clear()
	for _, item := range items {
		progress.begin(item.Shape)
		plan, err := engine.DispatchContext(ctx, item.Shape)
		if errors.Is(err, context.Canceled) {
			return choices, cmp.Or(engine.Flush(), fmt.Errorf("interrupted, with %d of %s decided and kept", decided, count(len(items), "shape")))
		} else if err != nil {
			progress.clear()
			c.notef("%v", err)
			continue
		}
		// A file that is only busy gets the decision with a later one.
		if err := engine.Flush(); err != nil && !errors.Is(err, cache.ErrBusy) {
			return choices, fmt.Errorf("the decision for %v cannot be stored: %w", item.Shape, err)
		}
		choices = append(choices, choiceOfPlan(item, engine, plan))
		if plan.Unsettled() == nil { // otherwise the engine has said why
			decided++
			sources[plan.Source()]++
		}
	}
	progress.clear()
	if err := engine.Flush(); err != nil {
		return choices, fmt.Errorf("the last decisions cannot be stored: %w", err)
	}
	c.notef("%d tuned, %d cached and %d shipped on %s, in %.1f s.", sources[autotune.Tuned], sources[autotune.Cached], sources[autotune.Shipped],
		engine.Device().Info().Model, time.Since(start).Seconds())
	if decided < len(items) {
		return choices, fmt.Errorf("%d of %s could not be decided", len(items)-decided, count(len(items), "shape"))
	}
	return choices, nil
}

func choiceOfPlan(item workload.Item, engine *autotune.Engine, plan *autotune.Plan) choice {
	row := choiceOf(item.Shape, plan.Decision(), plan.Entrant())
	row.Name, row.Device, row.Source = item.Name, engine.Device().Info().Model, string(plan.Source())
	if err := plan.Unsettled(); err != nil {
		row.Unsettled = err.Error()
	}
	return row
}

func printChoices(c console, choices []choice, asJSON bool) error {
	if asJSON || len(choices) == 0 {
		return printJSON(c.out, choices...)
	}
	rows := [][]string{slices.Concat([]string{"SHAPE", "WINNER"}, figureHeads, []string{"SOURCE"})}
	for _, row := range choices {
		if row.Unsettled != "" {
			row.Source += ", not stored"
		}
		rows = append(rows, slices.Concat([]string{row.Shape, cmp.Or(row.Winner, "-")}, row.figures(), []string{row.Source}))
	}
	return printTable(c.out, rows)
}
