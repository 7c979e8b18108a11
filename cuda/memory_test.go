package cuda_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

const miB, giB = 1 << 20, 1 << 30

var ok = testkit.OK

func wantFilled(t *testing.T, stream *device.Stream, b device.Buffer, value byte) {
	t.Helper()
	got := make([]byte, b.Len())
	ok(t, stream.Download(got, b))
	if bytes.Count(got, []byte{value}) != len(got) {
		t.Errorf("a buffer of %d is no longer all %d", len(got), value)
	}
}

func TestGrowingBuffersReclaimTheirPredecessors(t *testing.T) {
	for name, streamCount := range map[string]int{"one stream": 1, "siblings": 2} {
		t.Run(name, func(t *testing.T) {
			gpu := testkit.OpenGPU(t)
			var log bytes.Buffer
			gpu.Memory().SetLogger(new(zerolog.New(&log)))
			streams := []*device.Stream{testkit.Stream(t, gpu), testkit.Stream(t, gpu)}
			if testkit.FillMemory(t, streams[0], 79*giB) < 17*giB {
				t.Skip("the GPU has under 17 GiB free")
			}
			live := testkit.Alloc(t, streams[0], 3*miB)
			ok(t, streams[0].Fill(live, 42))
			for size := 5; size <= 16; size++ {
				// With siblings, all the idle pages are on the first stream when the second needs them.
				stream := streams[0]
				if size > 12 {
					stream = streams[streamCount-1]
				}
				buffer, err := stream.Alloc(size * giB)
				ok(t, err)
				ok(t, errors.Join(stream.Fill(buffer, 1), stream.Free(buffer)))
			}
			stats := gpu.Memory().Stats()
			t.Logf("%+v: %s", stats, &log)
			if stats.Reclaims == 0 || strings.Count(log.String(), `"warn"`) != stats.Reclaims {
				t.Error("there was no reclaim, or not a warning for each")
			}
			wantFilled(t, streams[0], live, 42)
		})
	}
}

func TestALargeBufferReservesItsOwnSizeAndReleaseReturnsIt(t *testing.T) {
	const size, granularity = 800_000_000, 32 * miB
	gpu := testkit.OpenGPU(t)
	stream, before := testkit.Stream(t, gpu), testkit.FreeBytes(t, gpu)
	buffer, err := stream.Alloc(size)
	ok(t, err)
	if taken := before - testkit.FreeBytes(t, gpu); gpu.Memory().Stats().Reserved != size || taken < size || taken > size+granularity {
		t.Errorf("it took %d bytes: %+v", taken, gpu.Memory().Stats())
	}
	ok(t, stream.Free(buffer))
	if released, err := gpu.Memory().Release(); err != nil || released != size || testkit.FreeBytes(t, gpu) < before-2*miB {
		t.Errorf("%d bytes were released, and %d are missing (%v)", released, before-testkit.FreeBytes(t, gpu), err)
	}
}

// cacheEverything leaves the GPU's free memory idle in the pool.
func cacheEverything(t *testing.T, stream *device.Stream) {
	var buffers []device.Buffer
	for size := 8 * giB; size >= 8*miB; {
		buffer, err := stream.Alloc(size)
		buffers = append(buffers, buffer)
		if err != nil {
			size /= 2
		}
	}
	for _, b := range buffers {
		ok(t, stream.Free(b))
	}
}

func TestALibraryThatRunsOutGetsThePoolsIdleMemory(t *testing.T) {
	const hungry = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .global .b8 table[268435456];\n.visible .entry idle() { ret; }"
	gpu := testkit.OpenGPU(t)
	stream := testkit.Stream(t, gpu)
	cacheEverything(t, stream)
	before := gpu.Memory().Stats().Reclaims
	module, err := gpu.LoadModule([]byte(hungry))
	ok(t, err)
	_, err = cuda.FindKernel[struct{}](module, "idle")
	ok(t, errors.Join(err, module.Close()))
	if gpu.Memory().Stats().Reclaims != before+1 {
		t.Errorf("a module took %d reclaims", gpu.Memory().Stats().Reclaims-before)
	}

	// Whether a handle needs device memory is up to the library's version. Either way it must open.
	handle, err := cublaslt.Open(gpu, os.Getenv("GEMMTUNE_CUBLASLT"))
	if err != nil {
		testkit.Missing(t, err)
	}
	cacheEverything(t, stream)
	second, err := cublaslt.Open(gpu, handle.Path())
	ok(t, err)
	ok(t, errors.Join(second.Close(), handle.Close()))
}

func TestABusyBlockIsNotReusedUntilItsStreamIsDone(t *testing.T) {
	const size = 64 * miB
	for name, allocator := range map[string]int{"by a reclaim": 0, "by its first stream": 1} {
		t.Run(name, func(t *testing.T) {
			gpu := testkit.OpenGPU(t)
			gpu.Memory().SetLimit(size)
			streams := []*device.Stream{testkit.Stream(t, gpu), testkit.Stream(t, gpu)}
			delay := testkit.Delayer(t, gpu)
			old, err := streams[allocator].Alloc(size)
			ok(t, errors.Join(
				err,
				streams[0].Adopt(old),
				delay(streams[0], 200*time.Millisecond),
				streams[0].Fill(old, 1),
				streams[0].Free(old),
			))

			fresh := testkit.Alloc(t, streams[1], size)
			ok(t, errors.Join(streams[1].Fill(fresh, 2), streams[0].Sync()))
			wantFilled(t, streams[1], fresh, 2)
			if reclaims := gpu.Memory().Stats().Reclaims; reclaims != 1-allocator {
				t.Errorf("there were %d reclaims", reclaims)
			}
		})
	}
}

func TestAllocatingFreeingAndReleasingWaitForNoOtherStream(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	held, stream := testkit.Stream(t, gpu), testkit.Stream(t, gpu)
	release := testkit.Hold(t, testkit.SpinKernel(t, gpu), held)
	for _, s := range slices.Repeat([]*device.Stream{stream, held}, 2) {
		buffer, err := s.Alloc(giB)
		ok(t, errors.Join(err, s.Free(buffer), stream.Trim()))
	}
	release()
}

func TestAFaultLosesTheDeviceForGood(t *testing.T) {
	gpu, err := cuda.Open(0)
	if err != nil {
		testkit.Missing(t, err)
	}
	if !testkit.Alone(t) {
		ok(t, gpu.Close())
		return
	}
	stream, err := gpu.NewStream()
	ok(t, err)
	other, err := gpu.NewStream()
	ok(t, err)
	cached, err := other.Alloc(8)
	ok(t, errors.Join(err, other.Free(cached)))
	kernel, _ := testkit.LoadSpin(t, gpu)
	earlier := stream.Upload(device.Buffer{}, []byte{1})
	ok(t, kernel.Launch(stream, cuda.Grid{Blocks: 1, Threads: 1}, testkit.Spin{Flag: 8}))

	err = stream.Sync()
	testkit.Is(t, err, earlier)
	testkit.Is(t, err, device.ErrLost, "CUDA_ERROR_ILLEGAL_ADDRESS")
	_, err = other.Alloc(8)
	for _, err := range []error{err, other.Sync(), kernel.Launch(other, cuda.Grid{Blocks: 1, Threads: 1}, testkit.Spin{}), gpu.Close()} {
		testkit.Is(t, err, device.ErrLost)
	}
}
