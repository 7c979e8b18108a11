package device_test

import (
	"fmt"
	"log"

	"github.com/gemmtune/gemmtune/autotune"
)

// This example uploads four bytes, overwrites two of them on the device, and downloads the result.
func Example() {
	// The device "host" is the CPU. With "cuda:0", the same code runs on a GPU.
	engine, err := autotune.Open(autotune.Options{Device: "host", DB: autotune.InMemory})
	if err != nil {
		log.Fatal(err)
	}
	stream, err := engine.Device().NewStream()
	if err != nil {
		log.Fatal(err)
	}
	buffer, err := stream.Alloc(4)
	if err != nil {
		log.Fatal(err)
	}

	// The stream queues any errors from these two calls, and Download returns them.
	_ = stream.Upload(buffer, []byte{1, 2, 3, 4})
	_ = stream.Fill(buffer.Slice(2, 4), 9)

	result := make([]byte, 4)
	if err := stream.Download(result, buffer); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d\n", result)

	// Closing the engine closes the stream and frees the buffer.
	if err := engine.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: [1 2 9 9]
}
