// Command multiply computes a linear layer through Dispatch, and checks it against the CPU.
//
// Run it twice: the first run tunes the shape, and the second finds it in the database.
// Without a GPU, set GEMMTUNE_DEVICE=host.
package main

import (
	"fmt"
	"log"
	"math"
	"math/rand/v2"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

const tokens, outputs, inputs = 16, 2048, 2048

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	shape := gemm.Shape{M: tokens, N: outputs, K: inputs, Type: gemm.BF16, TransB: true}
	plan, err := autotune.Dispatch(shape)
	if err != nil {
		return err
	}
	x, weights := random(tokens*inputs), random(outputs*inputs)
	y, err := multiply(plan, x, weights)
	if err != nil {
		return err
	}

	if err := check(y, x, weights); err != nil {
		return err
	}
	fmt.Printf("%v: all %d elements are right, by %s (%s)\n", shape, len(y), plan.Winner(), plan.Source())
	return nil
}

// multiply runs the plan on the device, and returns x times the transpose of weights.
func multiply(plan *autotune.Plan, x, weights []float32) ([]float32, error) {
	// The plan came from autotune.Dispatch, which uses the shared engine.
	engine, err := autotune.Shared()
	if err != nil {
		return nil, err
	}
	stream, err := engine.Device().NewStream()
	if err != nil {
		return nil, err
	}
	defer stream.Close()

	a, err := device.UploadFloats(stream, gemm.BF16, x)
	if err != nil {
		return nil, err
	}
	defer stream.Free(a)

	b, err := device.UploadFloats(stream, gemm.BF16, weights)
	if err != nil {
		return nil, err
	}
	defer stream.Free(b)

	c, err := stream.Alloc(plan.Shape().C().Bytes())
	if err != nil {
		return nil, err
	}
	defer stream.Free(c)

	if err := plan.Run(stream, device.Operands{A: a, B: b, C: c}); err != nil {
		return nil, err
	}
	return device.DownloadFloats(stream, gemm.BF16, c)
}

// check compares y with the same product computed on the CPU.
func check(y, x, weights []float32) error {
	const tolerance = 1.0 / 256 // the relative error of rounding the result to BF16
	for i, got := range y {
		token, output := i/outputs, i%outputs
		var want float64
		for k := range inputs {
			want += float64(x[token*inputs+k] * weights[output*inputs+k])
		}

		right := math.Abs(float64(got)-want) <= tolerance*math.Abs(want) // false if got is NaN
		if !right {
			return fmt.Errorf("element %d is %g, and should be %g", i, got, want)
		}
	}
	return nil
}

// random returns n random multiples of 1/8 from -1 to 1. These values are exact in BF16, and the sums of their
// products are exact in FP32.
func random(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rand.IntN(17)-8) / 8
	}
	return values
}
