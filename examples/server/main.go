// Command server does what an inference server does. It takes every decision from read-only databases,
// prepares its shapes before any request, and replays each decode step as a graph.
//
// On a GPU whose decisions are shipped, it runs as it is. On any other device, tune first:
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
	width := flag.Int("width", 4096, "of the model")
	flag.Parse()
	if err := serve(flag.Args(), *width); err != nil {
		log.Fatal(err)
	}
}

func serve(databases []string, width int) (err error) {
	// It never times and never writes, and a shape that was not tuned stops it now, not in a request.
	engine, err := autotune.Open(autotune.Options{DB: autotune.InMemory, ReadOnly: databases, Frozen: true, OnMiss: autotune.Fail})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }() // which frees the stream and its buffers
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

	// The model has two layers. Each rotates its input by one place, so the result is easy to check.
	rotation, start := make([]float32, width*width), make([]float32, batch*width)
	for row := range width {
		rotation[row*width+(row+1)%width] = 1
	}
	for i := range start {
		start[i] = float32(i % 251)
	}
	weights, weightsErr := device.UploadFloats(stream, gemm.BF16, rotation)
	state, stateErr := device.UploadFloats(stream, gemm.BF16, start)
	hidden, hiddenErr := stream.Alloc(layer.C().Bytes())
	if err := errors.Join(weightsErr, stateErr, hiddenErr); err != nil {
		return err
	}
	step := func() error {
		return errors.Join(
			plans[0].Run(stream, device.Operands{A: state, B: weights, C: hidden}),
			plans[0].Run(stream, device.Operands{A: hidden, B: weights, C: state}),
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
	for row, turn := 0, 2*steps%width; row < batch; row++ {
		if was := start[row*width:][:width]; !slices.Equal(got[row*width:][:width], slices.Concat(was[turn:], was[:turn])) {
			return fmt.Errorf("sequence %d is wrong", row)
		}
	}
	fmt.Printf("%d steps are right, by %s (%s), after %d races\n", steps, plans[0].Winner(), plans[0].Source(), engine.Stats().Races)
	return nil
}
