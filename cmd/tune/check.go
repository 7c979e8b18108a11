package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/conformance"
)

func checkCommand(c console) *cobra.Command {
	var (
		options = alone(autotune.Options{})
		in      inputs
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:     "check [INPUT...]",
		Short:   "Check every candidate against the reference",
		Example: "  tune check\n  tune check shapes.csv --all-tiers",
		Long: "Check every candidate against the reference, and exit with 1 if any is wrong.\n\n" +
			"With no shapes given, it uses a set that covers every type, layout and epilogue.",
		RunE: func(cmd *cobra.Command, files []string) error {
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			engine, err := openEngine(c, options)
			if err != nil {
				return err
			}
			var shapes []gemm.Shape
			for _, item := range items {
				shapes = append(shapes, item.Shape)
			}
			if len(shapes) == 0 {
				if shapes = conformance.Shapes(); engine.Device().Info().Address != device.Host {
					shapes = append(shapes, conformance.LargeShapes()...)
				}
			}
			return errors.Join(check(cmd.Context(), c, engine, shapes, asJSON), engine.Close())
		},
	}
	in.addFlags(cmd)
	deviceFlags(cmd, &options)
	cmd.Flags().BoolVar(&options.AllTiers, "all-tiers", false, "also check the kernels of every other tier that this GPU can run")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// verdict is a row of check.
type verdict struct {
	shapeFields
	Candidate string `json:"candidate"`
	OK        bool   `json:"ok"`
	Error     string `json:"error,omitempty"`
}

func check(ctx context.Context, c console, engine *autotune.Engine, shapes []gemm.Shape, asJSON bool) error {
	verdicts, err := checkAll(ctx, c, engine, shapes)
	if asJSON {
		err = errors.Join(err, printJSON(c.out, verdicts...))
	} else {
		err = errors.Join(err, printVerdicts(c, verdicts))
	}
	switch wrong := len(slices.DeleteFunc(slices.Clone(verdicts), func(v verdict) bool { return v.OK })); {
	case wrong > 0:
		return errors.Join(err, fmt.Errorf("%d of %s failed", wrong, count(len(verdicts), "check")))
	case err != nil:
		return err
	case len(verdicts) == 0:
		return errors.New("no candidate applies, so nothing was checked")
	}
	c.notef("All of %s on %s passed.", count(len(verdicts), "check"), count(len(shapes), "shape"))
	return nil
}

// checkAll goes on past a shape that does not fit in memory.
func checkAll(ctx context.Context, c console, engine *autotune.Engine, shapes []gemm.Shape) (rows []verdict, failures error) {
	progress := newProgress(c)
	defer progress.clear()
	for i, shape := range shapes {
		progress.begin(shape, i, len(shapes))
		verdicts, err := engine.Check(ctx, shape)
		for _, v := range verdicts {
			row := verdict{shapeFields: fieldsOf(shape), Candidate: v.Candidate, OK: v.Err == nil}
			if !row.OK {
				row.Error = v.Err.Error()
			}
			rows = append(rows, row)
		}
		if failures = errors.Join(failures, err); err != nil && !errors.Is(err, device.ErrOutOfMemory) && !errors.Is(err, device.ErrTooBig) {
			break
		}
	}
	return rows, failures
}

// printVerdicts prints each candidate's tally, and then each failure.
func printVerdicts(c console, verdicts []verdict) error {
	checked, failed := map[string]int{}, map[string]int{}
	var failures [][]string
	for _, v := range verdicts {
		if checked[v.Candidate]++; !v.OK {
			failed[v.Candidate]++
			failures = append(failures, []string{"FAILED", v.Shape, v.Candidate, v.Error})
		}
	}
	rows := [][]string{{"CANDIDATE", "SHAPES", "FAILED"}}
	for _, name := range slices.Sorted(maps.Keys(checked)) {
		rows = append(rows, []string{name, strconv.Itoa(checked[name]), strconv.Itoa(failed[name])})
	}
	return errors.Join(printTable(c.out, rows), printTable(c.out, failures))
}
