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
	"github.com/gemmtune/gemmtune/internal/workload"
)

const checkHelp = `Run every candidate kernel, and compare its output with a reference GEMM.

The exit status is 1 if any candidate fails. Nothing is tuned or stored. If no shapes are given, a
built-in set covers every type, layout and epilogue.` + inputHelp

const checkExample = `  # Check this device's kernels on the built-in shapes.
  tune check

  # Check your own shapes, and include the kernels that are meant for older GPUs.
  tune check shapes.csv --all-tiers`

func checkCommand(c console) *cobra.Command {
	var (
		options = withoutDatabases(autotune.Options{})
		in      inputs
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:     "check [INPUT...]",
		Short:   "Check that every candidate kernel computes correct results",
		Long:    checkHelp,
		Example: checkExample,
		RunE: func(cmd *cobra.Command, files []string) error {
			items, err := in.read(cmd.Context(), c, files)
			if err != nil {
				return err
			}
			engine, err := openEngine(c, options)
			if err != nil {
				return err
			}

			shapes := shapesToCheck(items, engine.Device())
			err = runChecks(cmd.Context(), c, engine, shapes, asJSON)
			return errors.Join(err, engine.Close())
		},
	}
	in.addFlags(cmd)
	deviceFlags(cmd, &options)
	batchInvariantFlag(cmd, &options.BatchInvariant, "check only the candidates that give the bits of batch invariance")
	cmd.Flags().BoolVar(&options.AllTiers, "all-tiers", false,
		"also check the kernels built for other GPU generations, where this GPU can run them")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// verdict is one row of the JSON output of 'tune check': the result of one candidate on one shape.
type verdict struct {
	shapeFields
	Candidate string `json:"candidate"`
	OK        bool   `json:"ok"`
	Error     string `json:"error,omitempty"`
}

// shapesToCheck returns the shapes of the items, or the built-in set for the device if there are no items.
func shapesToCheck(items []workload.Item, dev device.Device) []gemm.Shape {
	var shapes []gemm.Shape
	for _, item := range items {
		shapes = append(shapes, item.Shape)
	}
	if len(shapes) > 0 {
		return shapes
	}

	shapes = conformance.Shapes()
	if dev.Info().Address != device.Host {
		shapes = append(shapes, conformance.LargeShapes()...)
	}
	return shapes
}

// runChecks checks every candidate on the shapes, and prints the results. It returns an error if any check
// failed, or if nothing was checked.
func runChecks(ctx context.Context, c console, engine *autotune.Engine, shapes []gemm.Shape, asJSON bool) error {
	verdicts, err := checkShapes(ctx, c, engine, shapes)
	err = errors.Join(err, printVerdicts(c, verdicts, asJSON))

	failures := filter(verdicts, func(v verdict) bool { return !v.OK })
	switch {
	case len(failures) > 0:
		return errors.Join(err, fmt.Errorf("%d of %s failed", len(failures), plural(len(verdicts), "check")))
	case err != nil:
		return err
	case len(verdicts) == 0:
		return errors.New("no candidate applies to these shapes, so nothing was checked")
	}
	c.notef("%s on %s passed, and none failed.", plural(len(verdicts), "check"), plural(len(shapes), "shape"))
	return nil
}

// checkShapes returns a verdict for each candidate on each shape. It continues past a shape that is too large for
// the device, and stops at any other error. It returns the errors of both kinds, joined.
func checkShapes(ctx context.Context, c console, engine *autotune.Engine, shapes []gemm.Shape) (rows []verdict, errs error) {
	progress := newProgress(c)
	defer progress.clear()

	for i, shape := range shapes {
		progress.startShape(shape, i, len(shapes))
		verdicts, err := engine.Check(ctx, shape)
		for _, v := range verdicts {
			row := verdict{shapeFields: fieldsOf(shape), Candidate: v.Candidate, OK: v.Err == nil}
			if !row.OK {
				row.Error = v.Err.Error()
			}
			rows = append(rows, row)
		}

		errs = errors.Join(errs, err)
		tooLarge := errors.Is(err, device.ErrOutOfMemory) || errors.Is(err, device.ErrTooBig)
		if err != nil && !tooLarge {
			break
		}
	}
	return rows, errs
}

// printVerdicts prints every verdict as JSON, or else a table of each candidate's totals followed by the failures.
func printVerdicts(c console, verdicts []verdict, asJSON bool) error {
	if asJSON {
		return printJSON(c.out, verdicts...)
	}

	checked := map[string]int{}
	failed := map[string]int{}
	var failures [][]string
	for _, v := range verdicts {
		checked[v.Candidate]++
		if !v.OK {
			failed[v.Candidate]++
			failures = append(failures, []string{"FAILED", v.Shape, v.Candidate, v.Error})
		}
	}

	totals := [][]string{{"CANDIDATE", "SHAPES", "FAILED"}}
	for _, name := range slices.Sorted(maps.Keys(checked)) {
		totals = append(totals, []string{name, strconv.Itoa(checked[name]), strconv.Itoa(failed[name])})
	}
	return errors.Join(printTable(c.out, totals), printTable(c.out, failures))
}
