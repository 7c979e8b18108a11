package cuda_test

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// The stream tests run on the host too: both devices implement the same interface.

func TestStreamsWorkFromAnyGoroutine(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		stream := testkit.Stream(t, dev)
		var wg sync.WaitGroup
		for i := range 32 {
			wg.Go(func() {
				want := []float32{float32(i), -2, 0.5}
				buffer, err := device.UploadFloats(stream, gemm.F16, want)
				runtime.Gosched()
				got, downloadErr := device.DownloadFloats(stream, gemm.F16, buffer)
				if err := errors.Join(err, downloadErr, stream.Free(buffer)); err != nil || !slices.Equal(got, want) {
					t.Errorf("got %v, want %v: %v", got, want, err)
				}
				if buffer.Addr()%device.Alignment != 0 {
					t.Errorf("a buffer is at %#x", buffer.Addr())
				}
			})
		}
		wg.Wait()
	})
}

func TestStreamsRefuseBadRequestsAndStayUsable(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		stream, other := testkit.Stream(t, dev), testkit.Stream(t, dev)
		_, err := stream.Alloc(1 << 42)
		testkit.Is(t, err, device.ErrTooBig, "4398046511104 bytes")
		_, err = stream.Alloc(-1)
		testkit.Is(t, err, device.ErrInvalidOperand, "-1 bytes")

		buffer := testkit.Alloc(t, stream, 8)
		testkit.Is(t, stream.Upload(buffer, make([]byte, 9)), device.ErrInvalidOperand, "8 bytes and needs 9")
		testkit.Is(t, stream.Download(make([]byte, 9), buffer), device.ErrInvalidOperand, "8 bytes and needs 9")
		testkit.Is(t, stream.Sync(), device.ErrInvalidOperand)
		testkit.OK(t, stream.Sync())

		testkit.OK(t, other.Close())
		testkit.Is(t, other.Fill(buffer, 0), device.ErrClosed)
	})
}

func TestTheDriverAgreesWithTheTableOfSharedMemory(t *testing.T) {
	if p := testkit.OpenGPU(t).Properties(); p.SharedBytes != p.Capability.SharedBytes() {
		t.Errorf("%+v, but the table says %d bytes", p, p.Capability.SharedBytes())
	}
}

func TestOpenNamesAMissingGPU(t *testing.T) {
	testkit.OpenGPU(t)
	_, err := cuda.Open(999)
	testkit.Is(t, err, cuda.ErrNoDevice, "cuda:999")
}

func TestAThreadGetsItsOwnContextBack(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var inside uintptr
	before := cuda.CurrentContext(t)
	testkit.OK(t, gpu.Do(func() error { inside = cuda.CurrentContext(t); return nil }))
	if after := cuda.CurrentContext(t); before != 0 || inside == 0 || after != 0 {
		t.Errorf("the thread's context was %#x, then %#x, then %#x", before, inside, after)
	}
}

func TestDriverErrorsNameTheCallAndTheCause(t *testing.T) {
	_, err := testkit.OpenGPU(t).LoadModule([]byte("no code"))
	if failure, ok := errors.AsType[*cuda.Error](err); !ok || failure.Call != "cuModuleLoadData" {
		t.Fatalf("got %v", err)
	}
	testkit.Is(t, err, err, "CUDA_ERROR_")
}

func TestEventsBracketAKernel(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	stream := testkit.Stream(t, gpu)
	start, err := gpu.NewEvent()
	testkit.OK(t, err)
	stop, err := gpu.NewEvent()
	testkit.OK(t, err)
	testkit.OK(t, errors.Join(start.Record(stream), testkit.Delayer(t, gpu)(stream, 5*time.Millisecond), stop.Record(stream)))
	elapsed, err := stop.Since(start)
	testkit.OK(t, errors.Join(err, start.Close(), stop.Close()))
	if elapsed < 4900*time.Microsecond {
		t.Errorf("a kernel of 5 ms took %v", elapsed)
	}
}

func TestTheBindingMatchesTheHeaders(t *testing.T) {
	older := []string{"cuEventElapsedTime", "cuStreamGetCaptureInfo_v2"} // their successors need drivers after 525
	testkit.ABI{Header: "cuda.h", Library: "libcuda.so", Funcs: cuda.Driver, Older: older, Values: cuda.Constants}.Check(t)
}
