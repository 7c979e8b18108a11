package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/input"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

func shapeFlag(cmd *cobra.Command, keys *[]string) {
	cmd.Flags().StringArrayVar(keys, "shape", nil, "a shape as `MxNxK`, or in full, as 16x4096x4096:bf16:nt")
}

// inputs are the flags with which a command is given a workload, beside its files.
type inputs struct {
	flags         *pflag.FlagSet
	keys, presets []string
	tokens, dtype string
	options       input.Options
}

func (in *inputs) addFlags(cmd *cobra.Command) {
	in.flags = cmd.Flags()
	shapeFlag(cmd, &in.keys)
	in.flags.StringSliceVar(&in.presets, "preset", nil, "a built-in `model`: "+strings.Join(model.Presets(), ", "))
	in.flags.StringVar(&in.tokens, "tokens", "1,16,128,1024,4096", "a model's tokens in a pass, as a `list` such as 1,8,64..4096")
	in.flags.IntVar(&in.options.Use.TP, "tp", 1, "the `GPUs` that share a model by tensor parallelism")
	in.flags.BoolVar(&in.options.Use.Training, "training", false, "add the two gradients of a model's layers")
	in.flags.StringVar(&in.dtype, "dtype", "", "the `type` that a model runs in (default its own, or bf16)")
	in.flags.BoolVar(&in.options.ColumnMajor, "column-major", false, "read lists of shapes as the arguments of BLAS calls")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions(model.Presets(), cobra.ShellCompDirectiveNoFileComp)))
}

// read returns the shapes of the files, presets and --shape flags, each once with its counts added, in that order.
// It reads them all before any work starts, so a mistake costs no time.
func (in *inputs) read(ctx context.Context, c console, files []string) ([]workload.Item, error) {
	if err := in.parseUse(); err != nil {
		return nil, err
	}
	var set workload.Set
	given := map[input.Kind]bool{input.Model: len(in.presets) > 0}
	for _, file := range files {
		result, err := interruptibly(ctx, func() (input.Result, error) { return readFile(c, file, in.options) })
		for _, note := range result.Notes {
			c.notef("%s: %s", inputName(file), note)
		}
		if err != nil {
			return nil, err
		} else if err := set.Add(result.Items...); err != nil {
			return nil, usagef("%s: %w", inputName(file), err)
		}
		given[result.Kind] = true
	}
	for _, name := range in.presets {
		items, err := model.Preset(name, in.options.Use)
		if err := cmp.Or(err, set.Add(items...)); err != nil {
			return nil, usagef("--preset %s: %w", name, err)
		}
	}
	for _, key := range in.keys {
		shape, err := gemm.Parse(key)
		if err := cmp.Or(err, set.Add(workload.Item{Shape: shape, Count: 1})); err != nil {
			return nil, usagef("--shape %s: %w", key, err)
		}
	}
	return set.Items(), in.refuseIdleFlags(given)
}

func (in *inputs) parseUse() (err error) {
	use := &in.options.Use
	if use.Tokens, err = model.ParseTokens(in.tokens); err != nil {
		return usagef("--tokens: %w", err)
	}
	if use.TP < 1 {
		return usagef("--tp is %d, and must be 1 or more", use.TP)
	}
	if in.dtype != "" {
		if use.Type, err = model.ParseType(in.dtype); err != nil {
			return usagef("--dtype: %w", err)
		}
	}
	return nil
}

// refuseIdleFlags keeps anyone from believing that a flag has changed shapes that it does not apply to.
func (in *inputs) refuseIdleFlags(given map[input.Kind]bool) error {
	for _, name := range []string{"tokens", "tp", "training", "dtype"} {
		if in.flags.Changed(name) && !given[input.Model] {
			return usagef("--%s applies to a config.json or a --preset, and there is none", name)
		}
	}
	if in.options.ColumnMajor && !given[input.List] {
		return usagef("--column-major applies to a file that lists shapes, and there is none")
	}
	return nil
}

// interruptibly gives up on a read at an interrupt, since a pipe may never end.
func interruptibly(ctx context.Context, read func() (input.Result, error)) (input.Result, error) {
	var result input.Result
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return input.Result{}, fmt.Errorf("reading was cut short: %w", context.Cause(ctx))
	}
}

// readFile reads a file, or standard input for "-".
func readFile(c console, name string, o input.Options) (input.Result, error) {
	text := c.in
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return input.Result{}, usageError{err}
		}
		defer file.Close()
		text = file
	}
	result, err := input.Read(text, o)
	if err != nil {
		return result, usagef("%s: %w", inputName(name), err)
	}
	return result, nil
}

func inputName(file string) string {
	if file == "-" {
		return "standard input"
	}
	return file
}
