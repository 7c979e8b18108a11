// Command shortest is the shortest whole program: it multiplies a 2x2 matrix by its transpose.
package main

import (
	"fmt"
	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

func main() {
	engine := must(autotune.Open(autotune.Options{}))
	stream := must(engine.Device().NewStream())
	x, y := must(device.UploadFloats(stream, gemm.BF16, []float32{1, 2, 3, 4})), must(stream.Alloc(8))
	plan := must(engine.Dispatch(gemm.Shape{M: 2, N: 2, K: 2, Type: gemm.BF16, TransB: true}))
	_ = plan.Run(stream, device.Operands{A: x, B: x, C: y})        // DownloadFloats reports any error
	fmt.Println(must(device.DownloadFloats(stream, gemm.BF16, y))) // [5 11 11 25]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
