package autotune_test

import (
	"fmt"
	"log"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	// The zero Options would use the first GPU and the user's database.
	engine := must(autotune.Open(autotune.Options{Device: "host", DB: autotune.InMemory}))
	defer engine.Close()
	stream := must(engine.Device().NewStream())
	defer stream.Close()

	shape := gemm.Shape{M: 2, N: 2, K: 3, Type: gemm.BF16}
	plan := must(engine.Dispatch(shape))

	operands := device.Operands{
		A: must(device.UploadFloats(stream, gemm.BF16, []float32{1, 2, 3, 4, 5, 6})),
		B: must(device.UploadFloats(stream, gemm.BF16, []float32{1, 0, 0, 1, 1, 1})),
		C: must(stream.Alloc(shape.C().Bytes())),
	}
	if err := plan.Run(stream, operands); err != nil {
		panic(err)
	}
	fmt.Println(plan.Source(), must(device.DownloadFloats(stream, gemm.BF16, operands.C)))
	// Output: tuned [4 5 10 11]
}
