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
	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/job"
	"github.com/gemmtune/gemmtune/internal/workload"
)

var errBudgetSpent = errors.New("the budget is spent")

func runCommand(c console) *cobra.Command {
	var (
		options autotune.Options
		in      inputs
		j       job.Job
		budget  time.Duration
		shard   string
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "run [INPUT...]",
		Short: "Tune the shapes that the database has not yet decided",
		Long: "Tune the shapes that the database has not yet decided, those that cost the workload most first.\n" +
			"Each decision is stored as it is made, so running the same command again resumes.",
		Example: "  tune run shapes.csv\n  tune run --preset llama-3.1-8b --tokens 1..4096 --device all --budget 10m\n" +
			"  tune run --shape 16x4096x4096:bf16:nt --effort exhaustive",
		RunE: func(cmd *cobra.Command, files []string) error {
			ctx := cmd.Context()
			if budget < 0 || j.Patience <= 0 {
				return usagef("--budget is %v and --hang-timeout %v, and both must be positive", budget, j.Patience)
			} else if budget > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeoutCause(ctx, budget, errBudgetSpent)
				defer cancel()
			}
			items, err := in.read(ctx, c, files)
			if err != nil {
				return err
			} else if len(items) == 0 {
				return usagef("there is nothing to tune: give a file, --preset or --shape")
			}
			part, err := chooseShard(c, shard)
			if err != nil {
				return err
			}
			if j.Devices, err = chooseDevices(c, options.Device); err != nil {
				return err
			}
			if j.Command, err = workerLauncher(cmd); err != nil {
				return err
			}
			results, err := tuneAll(ctx, c, j, part.Of(items))
			return errors.Join(err, printChoices(c, choicesOf(items, results), asJSON))
		},
	}
	in.addFlags(cmd)
	tunerFlags(cmd, &options)
	jsonFlag(cmd, &asJSON)
	flags := cmd.Flags()
	flags.Lookup("device").Usage = "auto, all, host, or a `list` such as cuda:0,cuda:2 (default $GEMMTUNE_DEVICE, or auto)"
	flags.DurationVar(&budget, "budget", 0, "the most time for the whole job, such as 10m (default no limit)")
	flags.DurationVar(&j.Patience, "hang-timeout", 2*time.Minute, "how long a candidate may run, beyond what its shape needs, before it is excluded")
	flags.StringVar(&shard, "shard", "", "tune only part `i/n` of the shapes (default by a Slurm array or an indexed Job, or else all)")
	return cmd
}

func chooseShard(c console, flag string) (job.Shard, error) {
	if flag != "" {
		shard, err := job.ParseShard(flag)
		if err != nil {
			return shard, usagef("--shard: %w", err)
		}
		return shard, nil
	}
	shard, remark, err := job.ScheduledShard(os.Getenv)
	if err != nil {
		return shard, usagef("%w: give --shard", err)
	} else if remark != "" {
		c.notef("%s", remark)
	}
	return shard, nil
}

// tuneAll runs a job, and says how it ended. It returns what it finished either way.
func tuneAll(ctx context.Context, c console, j job.Job, shapes []gemm.Shape) ([]job.Result, error) {
	start, progress := time.Now(), newProgress(c)
	j.Begin, j.Note = progress.begin, progress.note
	results, total, err := j.Run(ctx, shapes)
	progress.clear()

	var models []string
	decided, sources := 0, map[autotune.Source]int{}
	for _, r := range results {
		if models = append(models, r.Device); r.Failure == "" && r.Unsettled == "" { // or the log has said why
			decided++
			sources[autotune.Source(r.Source)]++
		}
	}
	slices.Sort(models)
	kept := fmt.Sprintf("%d of %s decided and kept", decided, count(total, "shape"))
	switch {
	case errors.Is(err, errBudgetSpent):
		c.notef("The budget is spent, with %s. Run it again, with no --force, to go on.", kept)
	case errors.Is(err, context.Canceled):
		return results, fmt.Errorf("interrupted, with %s", kept)
	case err != nil:
		return results, err
	case total == 0:
		c.notef("This shard has no shapes.")
	default:
		c.notef("%d tuned, %d cached and %d shipped on %s, in %.1f s.", sources[autotune.Tuned], sources[autotune.Cached], sources[autotune.Shipped],
			strings.Join(slices.Compact(models), " and "), time.Since(start).Seconds())
	}
	if shipped := sources[autotune.Shipped]; shipped > 0 {
		c.notef("%s came from read-only or embedded databases. To have them all in yours, as 'tune export' needs, "+
			"run this with --no-shipped and no --read-only.", count(shipped, "decision"))
	}
	if decided < len(results) {
		return results, fmt.Errorf("%d of %s could not be decided", len(results)-decided, count(total, "shape"))
	}
	return results, nil
}

// choicesOf returns the rows of the results that have a plan, by device and then in the items' order.
func choicesOf(items []workload.Item, results []job.Result) (choices []choice) {
	place := map[gemm.Shape]int{}
	for i, it := range items {
		place[it.Shape] = i
	}
	slices.SortFunc(results, func(a, b job.Result) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), place[a.Shape]-place[b.Shape])
	})
	for _, r := range results {
		if r.Failure == "" {
			d := cache.Decision{Key: cache.Key{Device: r.Device, Variant: r.Variant}, Entrants: []cache.Entrant{r.Default}, Families: r.Families}
			row := choiceOf(r.Shape, d, r.Winner)
			row.Name, row.Source, row.Unsettled = items[place[r.Shape]].Name, r.Source, r.Unsettled
			choices = append(choices, row)
		}
	}
	return choices
}

func printChoices(c console, choices []choice, asJSON bool) error {
	if asJSON || len(choices) == 0 {
		return printJSON(c.out, choices...)
	}
	rows := [][]string{slices.Concat([]string{"DEVICE", "SHAPE", "WINNER"}, figureHeads, []string{"SOURCE"})}
	for _, row := range choices {
		if row.Unsettled != "" {
			row.Source += ", not stored"
		}
		rows = append(rows, slices.Concat([]string{row.Device, row.Shape, cmp.Or(row.Winner, "-")}, row.figures(), []string{row.Source}))
	}
	if choices[0].Device == choices[len(choices)-1].Device {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	return printTable(c.out, rows)
}
