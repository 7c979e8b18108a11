package main

import (
	"context"
	"errors"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func shapeFlag(cmd *cobra.Command, keys *[]string) {
	cmd.Flags().StringArrayVar(keys, "shape", nil, "a shape as `MxNxK`, or in full, as 16x4096x4096:bf16:nt")
}

// readInputs returns the shapes of CSV files and --shape flags, each once with its counts added, in the order given.
// It reads them all before any work starts, so a mistake costs no time.
func readInputs(ctx context.Context, c console, files, keys []string) ([]workload.Item, error) {
	var items []workload.Item
	for _, file := range files {
		more, err := interruptibly(ctx, func() ([]workload.Item, error) { return readFile(c, file) })
		if err != nil {
			return nil, err
		}
		items = append(items, more...)
	}
	for _, key := range keys {
		shape, err := gemm.Parse(key)
		if err != nil {
			return nil, usagef("--shape %s: %w", key, err)
		}
		items = append(items, workload.Item{Shape: shape.Canonical(), Count: 1})
	}
	var merged []workload.Item
	place := map[gemm.Shape]int{}
	for _, it := range items {
		if i, repeated := place[it.Shape]; repeated {
			merged[i].Count += min(it.Count, math.MaxInt-merged[i].Count)
		} else {
			place[it.Shape], merged = len(merged), append(merged, it)
		}
	}
	return merged, nil
}

// interruptibly gives up on a read at an interrupt, since a pipe may never end.
func interruptibly(ctx context.Context, read func() ([]workload.Item, error)) ([]workload.Item, error) {
	var items []workload.Item
	done := make(chan error, 1)
	go func() {
		var err error
		items, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return items, err
	case <-ctx.Done():
		return nil, errors.New("interrupted")
	}
}

// readFile reads a CSV file, or standard input for "-".
func readFile(c console, name string) ([]workload.Item, error) {
	input := c.in
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, usageError{err}
		}
		defer file.Close()
		input = file
	}
	items, err := workload.ReadCSV(input)
	if err != nil {
		return nil, usagef("%s: %w", name, err)
	}
	if len(items) == 0 {
		return nil, usagef("%s has a header but no shapes", name)
	}
	return items, nil
}
