// Package testkit is what the tests of several packages share.
package testkit

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/host"
)

// GPU is the address of the GPU that tests use.
const GPU = "cuda:0"

// Missing skips a test for want of part of a GPU machine, or fails it if GEMMTUNE_TEST_GPU is set.
func Missing(t testing.TB, why error) {
	t.Helper()
	if os.Getenv("GEMMTUNE_TEST_GPU") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// OpenGPU returns the GPU for the length of a test, or skips it.
func OpenGPU(t testing.TB) *cuda.Device {
	t.Helper()
	gpu, err := cuda.Open(0)
	if err != nil {
		Missing(t, err)
	}
	t.Cleanup(func() { OK(t, gpu.Close()) })
	return gpu
}

// EachDevice runs a subtest on the host, and one on the GPU.
func EachDevice(t *testing.T, test func(*testing.T, device.Device)) {
	t.Run("host", func(t *testing.T) { test(t, host.Open()) })
	t.Run("gpu", func(t *testing.T) { test(t, OpenGPU(t)) })
}

// Stream returns a stream for the length of a test.
func Stream(t testing.TB, dev device.Device) *device.Stream {
	t.Helper()
	stream, err := dev.NewStream()
	OK(t, err)
	t.Cleanup(func() { OK(t, stream.Close()) })
	return stream
}

// Alloc returns a buffer for the length of a test.
func Alloc(t testing.TB, stream *device.Stream, bytes int) device.Buffer {
	t.Helper()
	buffer, err := stream.Alloc(bytes)
	OK(t, err)
	t.Cleanup(func() { OK(t, stream.Free(buffer)) })
	return buffer
}

// FreeBytes returns the GPU's free memory.
func FreeBytes(t testing.TB, gpu *cuda.Device) int {
	t.Helper()
	free, err := gpu.FreeBytes()
	OK(t, err)
	return free
}

// Crowd takes all but that much of a GPU's memory for the length of a test, and returns what is left.
func Crowd(t testing.TB, stream *device.Stream, leave int) int {
	t.Helper()
	gpu := stream.Device().(*cuda.Device)
	Alloc(t, stream, max(FreeBytes(t, gpu)-leave, 0))
	return FreeBytes(t, gpu)
}

// Alone reports whether a test has a process to itself. If not, it runs the test in one.
func Alone(t *testing.T) bool {
	t.Helper()
	if os.Getenv("GEMMTUNE_TEST_ALONE") != "" {
		return true
	}
	alone := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	alone.Env = append(os.Environ(), "GEMMTUNE_TEST_ALONE=1")
	if output, err := alone.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
	return false
}

// OK ends a test on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Is fails a test unless an error wraps another, and says each of some things.
func Is(t testing.TB, err, target error, says ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, want %v", err, target)
	}
	for _, text := range says {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("the error %q does not say %q", err, text)
		}
	}
}
