// Command server shows how an inference server uses gemmtune. It takes every decision from read-only databases,
// prepares its shapes before any request, and replays each decode step as a CUDA graph.
//
// On a GPU for which the library ships decisions, it needs no arguments. On any other device, tune first:
//
//	tune run --shape 16x4096x4096:nt --db tuning.db
//	go run ./examples/server tuning.db
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

const batch, steps = 16, 100

func main() {
	width := flag.Int("width", 4096, "width of the model's layers")
	flag.Parse()
	if err := serve(flag.Args(), *width); err != nil {
		log.Fatal(err)
	}
}

func serve(databases []string, width int) (err error) {
	engine, err := autotune.Open(autotune.Options{
		DB:       autotune.InMemory,
		ReadOnly: databases,
		Frozen:   true,          // never time a kernel or write a database
		OnMiss:   autotune.Fail, // an untuned shape stops the server at start-up, not during a request
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }() // also frees the stream and its buffers
	if err := engine.DatabaseError(); err != nil {
		return err
	}

	stream, err := engine.Device().NewStream()
	if err != nil {
		return err
	}
	layer := gemm.Shape{M: batch, N: width, K: width, Type: gemm.BF16, TransB: true}
	plans, err := engine.Prepare(context.Background(), []gemm.Shape{layer}, stream)
	if err != nil {
		return err
	}
	plan := plans[0]

	// The model has two layers. Each rotates its input by one place, so the result is easy to check.
	start := initialState(width)
	weights, weightsErr := device.UploadFloats(stream, gemm.BF16, rotationMatrix(width))
	state, stateErr := device.UploadFloats(stream, gemm.BF16, start)
	hidden, hiddenErr := stream.Alloc(layer.C().Bytes())
	if err := errors.Join(weightsErr, stateErr, hiddenErr); err != nil {
		return err
	}

	step := func() error {
		return errors.Join(
			plan.Run(stream, device.Operands{A: state, B: weights, C: hidden}),
			plan.Run(stream, device.Operands{A: hidden, B: weights, C: state}),
		)
	}
	if gpu, hasGraphs := engine.Device().(*cuda.Device); hasGraphs {
		graph, err := gpu.Capture(stream, step)
		if err != nil {
			return err
		}
		defer graph.Close()
		step = func() error { return graph.Launch(stream) }
	}

	for range steps {
		if err := step(); err != nil {
			return err
		}
	}
	got, err := device.DownloadFloats(stream, gemm.BF16, state)
	if err != nil {
		return err
	}
	if err := checkRotated(got, start, width, 2*steps); err != nil {
		return err
	}
	fmt.Printf("%d steps are right, by %s (%s), after %d races\n", steps, plan.Winner(), plan.Source(), engine.Stats().Races)
	return nil
}

// rotationMatrix returns the weights of a layer that rotates each row of its input left by one place.
func rotationMatrix(width int) []float32 {
	weights := make([]float32, width*width)
	for row := range width {
		weights[row*width+(row+1)%width] = 1
	}
	return weights
}

// initialState returns a row of input for each sequence in the batch.
func initialState(width int) []float32 {
	state := make([]float32, batch*width)
	for i := range state {
		state[i] = float32(i % 251) // integers this small are exact in BF16
	}
	return state
}

// checkRotated checks that each row of got is the same row of start, rotated left by the given number of places.
func checkRotated(got, start []float32, width, places int) error {
	shift := places % width
	for row := range batch {
		before := start[row*width:][:width]
		after := got[row*width:][:width]
		if !slices.Equal(after, slices.Concat(before[shift:], before[:shift])) {
			return fmt.Errorf("sequence %d is wrong", row)
		}
	}
	return nil
}
