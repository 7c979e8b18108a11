// Package testkit holds the helpers that the tests of several packages share: devices and streams that are closed
// when a test ends, GEMM problems with known answers, and ways to delay a stream or to load the GPU.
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

// Missing skips a test because the machine lacks something that it needs, such as a GPU or cuBLASLt. If
// GEMMTUNE_TEST_GPU is set, the machine should have everything, so Missing fails the test instead.
func Missing(t testing.TB, why error) {
	t.Helper()
	if os.Getenv("GEMMTUNE_TEST_GPU") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// OpenGPU opens the GPU, and closes it when the test ends. If the GPU cannot be opened, OpenGPU calls [Missing].
func OpenGPU(t testing.TB) *cuda.Device {
	t.Helper()
	gpu, err := cuda.Open(0)
	if err != nil {
		Missing(t, err)
	}
	t.Cleanup(func() { OK(t, gpu.Close()) })
	return gpu
}

// EachDevice runs test as two subtests: one on the host device, and one on the GPU.
func EachDevice(t *testing.T, test func(*testing.T, device.Device)) {
	t.Run("host", func(t *testing.T) { test(t, host.Open()) })
	t.Run("gpu", func(t *testing.T) { test(t, OpenGPU(t)) })
}

// Stream creates a stream, and closes it when the test ends.
func Stream(t testing.TB, dev device.Device) *device.Stream {
	t.Helper()
	stream, err := dev.NewStream()
	OK(t, err)
	t.Cleanup(func() { OK(t, stream.Close()) })
	return stream
}

// Alloc allocates a buffer, and frees it when the test ends.
func Alloc(t testing.TB, stream *device.Stream, bytes int) device.Buffer {
	t.Helper()
	buffer, err := stream.Alloc(bytes)
	OK(t, err)
	t.Cleanup(func() { OK(t, stream.Free(buffer)) })
	return buffer
}

// FreeBytes returns the size of the GPU's free memory.
func FreeBytes(t testing.TB, gpu *cuda.Device) int {
	t.Helper()
	free, err := gpu.FreeBytes()
	OK(t, err)
	return free
}

// FillMemory allocates all of a GPU's free memory except for about leave bytes, and holds it until the test ends. It
// returns the number of bytes that are still free.
func FillMemory(t testing.TB, stream *device.Stream, leave int) int {
	t.Helper()
	gpu := stream.Device().(*cuda.Device)
	Alloc(t, stream, max(FreeBytes(t, gpu)-leave, 0))
	return FreeBytes(t, gpu)
}

// Alone reports whether the test is running in a process of its own. If it is not, Alone first runs the test in a
// new process and reports any failure there, so the caller should just return.
func Alone(t *testing.T) bool {
	t.Helper()
	const aloneVariable = "GEMMTUNE_TEST_ALONE"
	if os.Getenv(aloneVariable) != "" {
		return true
	}
	if output, err := childProcess(t, aloneVariable).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
	return false
}

// childProcess returns a command that runs the current test in a new process, with an environment variable set to 1.
func childProcess(t *testing.T, variable string) *exec.Cmd {
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1")
	return child
}

// OK fails and stops the test if err is not nil.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Is fails the test unless err wraps target, and its message contains each of the substrings.
func Is(t testing.TB, err, target error, substrings ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, want %v", err, target)
	}
	for _, text := range substrings {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("the error %q does not contain %q", err, text)
		}
	}
}
