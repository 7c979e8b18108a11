package cuda_test

import (
	"fmt"
	"log"

	"github.com/gemmtune/gemmtune/cuda"
)

// This example opens the first GPU and describes it.
func Example() {
	gpu, err := cuda.Open(0)
	if err != nil {
		log.Fatal(err) // ErrNoDriver or ErrNoDevice, on a machine with no GPU
	}
	defer gpu.Close()

	p := gpu.Properties()
	fmt.Printf("%s has %d SMs and compute capability %v\n", p.Name, p.Multiprocessors, p.Capability)
}

// This example captures work into a CUDA graph, and launches the graph.
func ExampleDevice_Capture() {
	gpu, err := cuda.Open(0)
	if err != nil {
		log.Fatal(err)
	}
	stream, err := gpu.NewStream()
	if err != nil {
		log.Fatal(err)
	}
	buffer, err := stream.Alloc(1024)
	if err != nil {
		log.Fatal(err)
	}

	// The fill is only recorded here. It runs each time that the graph is launched.
	graph, err := gpu.Capture(stream, func() error { return stream.Fill(buffer, 0) })
	if err != nil {
		log.Fatal(err)
	}
	if err := graph.Launch(stream); err != nil {
		log.Fatal(err)
	}

	// Closing the device waits for the stream, and releases the stream, the buffer and the graph.
	if err := gpu.Close(); err != nil {
		log.Fatal(err)
	}
}
