package cuda_test

import (
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestAStreamOfAGreenContextIsRefused(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	foreign := testkit.Foreign{T: t, GPU: gpu}
	context, stream := foreign.GreenContext()

	_, err := gpu.BorrowStream(stream)
	testkit.Is(t, err, device.ErrInvalidOperand, "green context")
	foreign.InContext(context, func() { _, err = gpu.BorrowStream(0) })
	testkit.Is(t, err, device.ErrInvalidOperand, "green context")
}

func TestAStreamOfAnotherContextIsRefused(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	foreign := testkit.Foreign{T: t, GPU: gpu}
	context, stream := foreign.OwnContext()

	_, err := gpu.BorrowStream(stream)
	testkit.Is(t, err, device.ErrInvalidOperand, "another context")

	// A program with several GPUs may have any of their contexts current when it names the default stream.
	foreign.InContext(context, func() {
		defaultStream, err := gpu.BorrowStream(0)
		testkit.OK(t, err)
		testkit.OK(t, defaultStream.Close())
	})
}

func TestBorrowingLeavesACaptureIntact(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	foreign := testkit.Foreign{T: t, GPU: gpu}
	captured := foreign.BlockingStream(gpu)
	foreign.Capture(captured, func() {
		stream, err := gpu.BorrowStream(captured.Handle())
		testkit.OK(t, err)
		t.Cleanup(func() { testkit.OK(t, stream.Close()) })
	})
}
