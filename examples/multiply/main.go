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

	for i, got := range y {
		var want float64
		for p := range inputs {
			want += float64(x[i/outputs*inputs+p] * weights[i%outputs*inputs+p])
		}
		if right := math.Abs(float64(got)-want) <= math.Abs(want)/256; !right { // BF16's rounding
			return fmt.Errorf("element %d is %g, and should be %g", i, got, want)
		}
	}
	fmt.Printf("%v: all %d elements are right, by %s (%s)\n", shape, len(y), plan.Winner(), plan.Source())
	return nil
}

func multiply(plan *autotune.Plan, x, weights []float32) ([]float32, error) {
	engine, err := autotune.Shared()
	if err != nil {
		return nil, err
	}
	stream, err := engine.Device().NewStream()
	if err != nil {
		return nil, err
	}
	defer stream.Close()

	var operands device.Operands
	if operands.A, err = device.UploadFloats(stream, gemm.BF16, x); err != nil {
		return nil, err
	}
	defer stream.Free(operands.A)
	if operands.B, err = device.UploadFloats(stream, gemm.BF16, weights); err != nil {
		return nil, err
	}
	defer stream.Free(operands.B)
	if operands.C, err = stream.Alloc(plan.Shape().C().Bytes()); err != nil {
		return nil, err
	}
	defer stream.Free(operands.C)

	if err := plan.Run(stream, operands); err != nil {
		return nil, err
	}
	return device.DownloadFloats(stream, gemm.BF16, operands.C)
}

// random returns multiples of 1/8 from -1 to 1. BF16 holds them exactly, and FP32 their products' sums.
func random(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(rand.IntN(17)-8) / 8
	}
	return values
}
