package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/job"
	"github.com/gemmtune/gemmtune/internal/workload"
)

const runHelp = `Find the fastest correct kernel for each shape, and store the decision in the database.

Shapes that have a fresh decision are skipped. On a GPU, a decision that was not timed in a CUDA
graph, such as one that a program made, is raced again briefly.

The shapes that take most of the workload's time go first. Each decision is stored as soon as it is
made, so after an interruption the same command resumes. A candidate that crashes or hangs is
excluded, and tuning continues without it.` + speedUpHelp + inputHelp

const runExample = `  # Tune the shapes in a file.
  tune run shapes.csv

  # Tune a model for 1 to 4096 tokens, on every GPU, for at most ten minutes.
  tune run --preset llama-3.1-8b --tokens 1..4096 --device all --budget 10m

  # Tune again the shapes whose decisions an upgrade of cuBLASLt has made stale.
  tune run --stale

  # Tune one shape as thoroughly as possible.
  tune run --shape 16x4096x4096:bf16:nt --effort exhaustive`

const defaultHangTimeout = 2 * time.Minute

var errBudgetSpent = errors.New("the time allowed by --budget ran out")

// runFlags holds the flags of 'tune run'.
type runFlags struct {
	inputs      inputs
	options     autotune.Options // workerLauncher forwards these flags as text
	budget      time.Duration
	hangTimeout time.Duration
	shard       string
	stale       bool
	asJSON      bool
}

func runCommand(c console) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:     "run [INPUT...]",
		Short:   "Tune shapes, and store the fastest kernel for each",
		Long:    runHelp,
		Example: runExample,
		RunE:    func(cmd *cobra.Command, files []string) error { return f.run(cmd, c, files) },
	}
	f.inputs.addFlags(cmd)
	tuningFlags(cmd, &f.options)
	jsonFlag(cmd, &f.asJSON)

	flags := cmd.Flags()
	flags.Lookup("device").Usage = "the `devices` to use: a list such as cuda:0,cuda:2, all, host (the CPU), " +
		"or auto for the first GPU (default $GEMMTUNE_DEVICE, or auto)"
	flags.DurationVar(&f.budget, "budget", 0, "the time limit for the whole job, such as 10m (default no limit)")
	flags.DurationVar(&f.hangTimeout, "hang-timeout", defaultHangTimeout,
		"exclude a candidate as hung after this long, plus an allowance for the shape's size")
	flags.BoolVar(&f.stale, "stale", false,
		"also tune every shape whose decisions are all stale, including those in read-only and shipped databases")
	flags.StringVar(&f.shard, "shard", "",
		"tune only part `i/n` of the shapes (default the task's part in a Slurm array or Kubernetes indexed Job, or else all)")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, c console, files []string) error {
	if f.budget < 0 {
		return usagef("--budget must be positive, not %v", f.budget)
	}
	if f.hangTimeout <= 0 {
		return usagef("--hang-timeout must be positive, not %v", f.hangTimeout)
	}

	ctx := cmd.Context()
	if f.budget > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.budget, errBudgetSpent)
		defer cancel()
	}

	items, err := f.inputs.read(ctx, c, files)
	if err != nil {
		return err
	}
	if len(items) == 0 && !f.stale {
		return usagef("there is nothing to tune: give an input file, --preset, --shape or --stale")
	}
	shard, err := resolveShard(c, f.shard)
	if err != nil {
		return err
	}
	if f.stale && shard.Count > 1 {
		// Each shard would see another list once some shapes were tuned, so resuming would skip shapes.
		return usagef("--stale cannot be divided into shards: run it as one task, with --shard 1/1")
	}
	devices, err := resolveDevices(c, f.options.Device)
	if err != nil {
		return err
	}
	if f.stale {
		items, err = withStaleShapes(items, f.options, devices)
		if err != nil {
			return err
		}
		if len(items) == 0 {
			c.notef("No decision is stale, so there is nothing to tune.")
			return nil
		}
	}
	launcher, err := workerLauncher(cmd)
	if err != nil {
		return err
	}

	j := job.Job{Devices: devices, Command: launcher, HangTimeout: f.hangTimeout}
	results, err := runJob(ctx, c, j, shard.Shapes(items), "To resume, run the same command again, without --force.")
	return errors.Join(err, printChoices(c, choicesOf(items, results), f.asJSON))
}

// resolveShard returns the shard that a --shard flag names, or else the one that a cluster's scheduler assigns.
func resolveShard(c console, flag string) (job.Shard, error) {
	if flag != "" {
		shard, err := job.ParseShard(flag)
		if err != nil {
			return shard, usagef("--shard: %w", err)
		}
		return shard, nil
	}

	shard, notice, err := job.ShardFromEnvironment(os.Getenv)
	if err != nil {
		return shard, usagef("%w: choose the shard with --shard i/n", err)
	}
	if notice != "" {
		c.notef("%s", notice)
	}
	return shard, nil
}

// runJob runs a job, showing its progress and then a summary. Even with an error, it returns the results that the
// job finished. Running out of budget is not an error.
func runJob(ctx context.Context, c console, j job.Job, shapes []gemm.Shape, howToResume string) ([]job.Result, error) {
	start := time.Now()
	progress := newProgress(c)
	j.OnShape = progress.startShape
	j.Log = progress.printLine
	results, total, err := j.Run(ctx, shapes)
	progress.clear()

	decided := 0
	bySource := map[autotune.Source]int{}
	for _, r := range results {
		if r.Failure == "" && r.Unsettled == "" { // for the other shapes, the log has already given the reason
			decided++
			bySource[autotune.Source(r.Source)]++
		}
	}

	soFar := fmt.Sprintf("%d of %s decided and stored", decided, plural(total, "shape"))
	switch {
	case errors.Is(err, errBudgetSpent):
		c.notef("The time budget ran out, with %s. %s", soFar, howToResume)
	case errors.Is(err, context.Canceled):
		return results, fmt.Errorf("interrupted, with %s", soFar)
	case err != nil:
		return results, err
	case total == 0:
		c.notef("This shard has no shapes to tune.")
	default:
		c.notef("%d tuned, %d cached and %d shipped on %s, in %.1f s.",
			bySource[autotune.Tuned], bySource[autotune.Cached], bySource[autotune.Shipped],
			strings.Join(deviceModels(results), " and "), time.Since(start).Seconds())
	}

	if shipped := bySource[autotune.Shipped]; shipped > 0 {
		c.notef("%s came from read-only or shipped databases. 'tune export' reads only your own database: "+
			"to store every shape there, run again with --no-shipped and without --read-only.", plural(shipped, "decision"))
	}
	if decided < len(results) {
		return results, fmt.Errorf("%d of %s could not be decided", len(results)-decided, plural(total, "shape"))
	}
	return results, nil
}

// deviceModels returns the distinct device models of the results, sorted.
func deviceModels(results []job.Result) []string {
	var models []string
	for _, r := range results {
		models = append(models, r.Device)
	}
	slices.Sort(models)
	return slices.Compact(models)
}

// choicesOf returns a row for each result that has a plan, ordered by device and then as the items are.
func choicesOf(items []workload.Item, results []job.Result) []choice {
	itemIndex := map[gemm.Shape]int{}
	for i, item := range items {
		itemIndex[item.Shape] = i
	}
	slices.SortFunc(results, func(a, b job.Result) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), itemIndex[a.Shape]-itemIndex[b.Shape])
	})

	var choices []choice
	for _, r := range results {
		if r.Failure != "" {
			continue
		}
		row := newChoice(r.Shape, r.Winner, r.Default, r.BaselineMicros)
		row.Name = items[itemIndex[r.Shape]].Name
		row.GraphUS = r.GraphMicros
		row.Device = r.Device
		row.Variant = r.Variant
		row.Families = r.Families
		row.Source = r.Source
		row.Unsettled = r.Unsettled
		choices = append(choices, row)
	}
	return choices
}

// printChoices prints the results of a job, which must be ordered by device.
func printChoices(c console, choices []choice, asJSON bool) error {
	if len(choices) == 0 {
		return nil
	}
	if asJSON {
		return printJSON(c.out, choices...)
	}

	rows := [][]string{slices.Concat([]string{"DEVICE", "SHAPE", "WINNER"}, speedHeadings, []string{"SOURCE"})}
	for _, row := range choices {
		source := row.Source
		if row.Unsettled != "" {
			source += ", not stored"
		}
		rows = append(rows, slices.Concat(
			[]string{row.Device, row.Shape, cmp.Or(row.Winner, "-")},
			row.speedCells(),
			[]string{source},
		))
	}

	oneDevice := choices[0].Device == choices[len(choices)-1].Device
	if oneDevice {
		dropColumn(rows, "DEVICE")
	}
	return printTable(c.out, rows)
}
