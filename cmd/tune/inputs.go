package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/input"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// inputHelp ends the help of each command that takes INPUT arguments.
const inputHelp = `

An INPUT is a list of shapes (CSV, TSV, JSON or JSON Lines), a Hugging Face config.json, the folder
of a safetensors checkpoint, a log of cuBLASLt or cuBLAS, or a PyTorch TunableOp file. The format is
detected from the content, and - means standard input. --preset and --shape add shapes without a file.`

// stdinName is the file name that stands for standard input.
const stdinName = "-"

// layouts are the values of --layout. Each has a letter for A and one for B, which is t if the matrix is transposed.
var layouts = []string{"nn", "nt", "tn", "tt"}

// inputs holds the flags that, together with the input files, give a command its workload.
type inputs struct {
	flags     *pflag.FlagSet
	shapeKeys []string
	presets   []string
	model     modelFlags
	layout    string
	options   input.Options
	// lacks is what any of the lists that have been read has no column for.
	lacks input.Lacks
	// recorded holds the shapes of each log and miss file that has been read.
	recorded [][]workload.Item
}

func (in *inputs) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	in.flags = flags

	shapeFlag(cmd, &in.shapeKeys)
	flags.StringSliceVar(&in.presets, "preset", nil,
		"use the GEMMs of a built-in `model`: "+strings.Join(model.Presets(), ", "))
	completeFlag(cmd, "preset", model.Presets())
	in.model.addFlags(cmd)
	flags.StringVar(&in.layout, "layout", layouts[0], "the `layout` of a list's GEMMs, if it has no columns for that: "+strings.Join(layouts, ", "))
	completeFlag(cmd, "layout", layouts)
	flags.StringSliceVar(&in.options.IgnoredColumns, "ignore-columns", nil, "the `names` of a list's columns to pass over")
	flags.BoolVar(&in.options.ColumnMajor, "column-major", false,
		"read lists of shapes as column-major BLAS arguments, instead of row-major")
}

// read returns the shapes of the files, then the presets, and then the --shape flags. A repeated shape appears
// once, with its counts added up. Commands call read before they start any work, so that a mistake costs no time.
func (in *inputs) read(ctx context.Context, c console, files []string) ([]workload.Item, error) {
	var err error
	if in.options.Model, err = in.model.options(); err != nil {
		return nil, err
	}
	layout := strings.ToLower(in.layout)
	if !slices.Contains(layouts, layout) {
		return nil, usagef("--layout must be one of %s, not %q", strings.Join(layouts, ", "), in.layout)
	}
	in.options.Defaults = gemm.Shape{Type: in.options.Model.Type, TransA: layout[0] == 't', TransB: layout[1] == 't'}

	var set workload.Set
	kindsGiven := map[input.Kind]bool{input.Model: len(in.presets) > 0}
	for _, file := range files {
		kind, err := in.addFile(ctx, c, &set, file)
		if err != nil {
			return nil, err
		}
		kindsGiven[kind] = true
	}
	for _, name := range in.presets {
		if err := in.addPreset(c, &set, name); err != nil {
			return nil, usagef("--preset %s: %w", name, err)
		}
	}
	for _, key := range in.shapeKeys {
		if err := addShape(&set, key); err != nil {
			return nil, usagef("--shape %s: %w", key, err)
		}
	}

	if err := in.widenRecorded(c, &set, kindsGiven[input.Model]); err != nil {
		return nil, usageError{err}
	}

	// A torn miss file may hold no shapes. To some commands, no shapes would mean that no input was given.
	if len(files) > 0 && len(set.Items()) == 0 {
		return nil, usagef("no input has any shapes")
	}
	if t := in.options.Model.Type; t.HasScales() && kindsGiven[input.Model] {
		c.notef("Every GEMM of the model is %v, with tensor scales and bf16 output. For other scales, save the output of "+
			"'tune shapes' and edit its columns scale_a and scale_b.", t)
	}
	in.noteAssumptions(c)
	return set.Items(), in.rejectUnusedFlags(kindsGiven)
}

// widenRecorded adds the shapes of the logs and miss files for the numbers of tokens in --tokens, if it was given.
// Beside a model, the flag has always been for the model alone.
func (in *inputs) widenRecorded(c console, set *workload.Set, hasModel bool) error {
	if !in.flags.Changed("tokens") || len(in.recorded) == 0 {
		return nil
	}
	if hasModel {
		c.notef("--tokens applies to the model. To widen a log or a miss file, give it in a command of its own.")
		return nil
	}

	for _, items := range in.recorded {
		widened, err := model.Widen(items, in.options.Model.Tokens)
		if err != nil {
			return err
		}
		if err := set.Add(widened...); err != nil {
			return err
		}
	}
	return nil
}

// noteAssumptions says what was assumed of the lists, if neither they nor the flags gave a type or a layout.
func (in *inputs) noteAssumptions(c console) {
	var assumed []string
	if in.lacks.Type && !in.flags.Changed("dtype") {
		assumed = append(assumed, "--dtype bf16")
	}
	if in.lacks.Layout && !in.flags.Changed("layout") {
		linearLayout := "nt"
		if in.options.ColumnMajor {
			linearLayout = "tn"
		}
		assumed = append(assumed, "--layout nn (a linear layer is "+linearLayout+")")
	}
	if len(assumed) > 0 {
		c.notef("Where a list does not say, tune assumes %s.", strings.Join(assumed, " and "))
	}
}

// addFile adds a file's shapes to the set, prints the reader's notes on it, and returns what kind of input it is.
func (in *inputs) addFile(ctx context.Context, c console, set *workload.Set, file string) (input.Kind, error) {
	result, err := readInterruptibly(ctx, c, file, in.options)
	for _, note := range result.Notes {
		c.notef("%s: %s", inputName(file), note)
	}
	if err != nil {
		return result.Kind, err
	}

	in.lacks = in.lacks.Or(result.Lacks)
	if result.Recorded {
		in.recorded = append(in.recorded, result.Items)
	}
	if err := set.Add(result.Items...); err != nil {
		return result.Kind, usagef("%s: %w", inputName(file), err)
	}
	return result.Kind, nil
}

func (in *inputs) addPreset(c console, set *workload.Set, name string) error {
	items, notes, err := model.Preset(name, in.options.Model)
	for _, note := range notes {
		c.notef("%s: %s", name, note)
	}
	if err != nil {
		return err
	}
	return set.Add(items...)
}

func addShape(set *workload.Set, key string) error {
	shape, err := gemm.Parse(key)
	if err != nil {
		return err
	}
	return set.Add(workload.Item{Shape: shape, Count: 1})
}

// rejectUnusedFlags returns an error if a flag applies to none of the inputs. Ignoring the flag would let the user
// believe that it had changed the shapes.
func (in *inputs) rejectUnusedFlags(kindsGiven map[input.Kind]bool) error {
	for _, name := range []string{"tp", "ep", "training", "framework"} {
		if in.flags.Changed(name) && !kindsGiven[input.Model] {
			return usagef("--%s applies to a config.json, a checkpoint or a --preset, but none was given", name)
		}
	}
	switch {
	case in.flags.Changed("tokens") && !kindsGiven[input.Model] && len(in.recorded) == 0:
		return usagef("--tokens applies to a config.json, a checkpoint, a --preset, a log or a miss file, but none was given " +
			"(a miss file is known by its header, which must be as the engine wrote it)")
	case in.flags.Changed("dtype") && !kindsGiven[input.Model] && !in.lacks.Type:
		return usagef("--dtype applies to a config.json or a --preset, or to a list with no column dtype, but none was given")
	case in.flags.Changed("layout") && !in.lacks.Layout:
		return usagef("--layout applies to a list with no column trans_a or trans_b, but none was given")
	case in.options.ColumnMajor && !kindsGiven[input.List]:
		return usagef("--column-major applies to a file that lists shapes, but none was given")
	case len(in.options.IgnoredColumns) > 0 && !kindsGiven[input.List]:
		return usagef("--ignore-columns applies to a file that lists shapes, but none was given")
	}
	return nil
}

// sourceNames names the inputs for a report. It leaves out their folders, because a report may be shared.
func (in *inputs) sourceNames(files []string) []string {
	var names []string
	for _, file := range files {
		names = append(names, filepath.Base(inputName(file)))
	}
	names = append(names, in.presets...)
	if len(in.shapeKeys) > 0 {
		names = append(names, plural(len(in.shapeKeys), "shape")+" from the command line")
	}
	return names
}

// readInterruptibly is like readInput, but returns as soon as the context ends, since a pipe may never close.
func readInterruptibly(ctx context.Context, c console, file string, o input.Options) (input.Result, error) {
	var result input.Result
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = readInput(c, file, o)
		done <- err
	}()

	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return input.Result{}, fmt.Errorf("stopped while reading %s: %w", inputName(file), context.Cause(ctx))
	}
}

// readInput reads the shapes in a file, a checkpoint, or standard input.
func readInput(c console, file string, o input.Options) (input.Result, error) {
	if file != stdinName && input.IsCheckpoint(file) {
		result, err := input.ReadCheckpoint(file, o.Model)
		if err != nil {
			return result, usagef("%s: %w", file, err)
		}
		return result, nil
	}

	reader := c.in
	if file != stdinName {
		f, err := os.Open(file)
		if err != nil {
			return input.Result{}, usageError{err}
		}
		defer f.Close()
		reader = f
	}

	result, err := input.Read(reader, o)
	if err != nil {
		return result, usagef("%s: %w", inputName(file), err)
	}
	return result, nil
}

// inputName returns how messages refer to an input file.
func inputName(file string) string {
	if file == stdinName {
		return "standard input"
	}
	return file
}
