// Command server shows how an inference server uses gemmtune. It takes every decision from read-only databases,
// prepares its shapes before any request, and replays each decode step as a CUDA graph.
//
// Its layers are Llama's MLP block, x + down(silu(gate(x))·up(x)). Each is two GEMMs, with no other kernel and no copy.
//
// If the library ships decisions for both shapes on your GPU, it needs no arguments. Otherwise, tune first:
//
//	tune run --shape 16x28672x4096:nt:epilogue=swiglu --shape 16x4096x14336:nt --db tuning.db
//	go run ./examples/server tuning.db
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

const batch, steps = 16, 100

func main() {
	width := flag.Int("width", 4096, "width of the model's layers")
	flag.Parse()
	if *width < 2 {
		log.Fatal("the width must be at least 2")
	}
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
	hiddenWidth := width * 7 / 2
	plans, err := engine.Prepare(context.Background(), []gemm.Shape{
		{M: batch, N: 2 * hiddenWidth, K: width, Type: gemm.BF16, TransB: true, Epilogue: gemm.SwiGLU},
		{M: batch, N: width, K: hiddenWidth, Type: gemm.BF16, TransB: true},
	}, stream)
	if err != nil {
		return err
	}
	gateUp, down := plans[0], plans[1]

	start := initialState(width)
	gateUpValues, downValues := rotatingWeights(width, hiddenWidth)
	gateUpWeights, gateUpErr := device.UploadFloats(stream, gemm.BF16, gateUpValues)
	downWeights, downErr := device.UploadFloats(stream, gemm.BF16, downValues)
	state, stateErr := device.UploadFloats(stream, gemm.BF16, start)
	hidden, hiddenErr := stream.Alloc(gateUp.Shape().C().Bytes())
	between, betweenErr := stream.Alloc(down.Shape().C().Bytes())
	if err := errors.Join(gateUpErr, downErr, stateErr, hiddenErr, betweenErr); err != nil {
		return err
	}

	block := func(x, y device.Buffer) error {
		return errors.Join(
			gateUp.Run(stream, device.Operands{A: x, B: gateUpWeights, C: hidden}),
			down.Run(stream, device.Operands{A: hidden, B: downWeights, Residual: x, C: y}.Scaled(1, 1)),
		)
	}
	// The model has two blocks, which share their weights.
	step := func() error { return errors.Join(block(state, between), block(between, state)) }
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
	fmt.Printf("%d steps are right, by %s (%s) and %s (%s), after %d races\n",
		steps, gateUp.Winner(), gateUp.Source(), down.Winner(), down.Source(), engine.Stats().Races)
	return nil
}
