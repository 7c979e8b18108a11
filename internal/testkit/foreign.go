package testkit

import (
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
)

// Foreign plays the part of another CUDA library in the same process, such as PyTorch. It calls the driver directly,
// so gemmtune does not know about the memory, streams and graphs that it creates.
type Foreign struct {
	T   testing.TB
	GPU *cuda.Device
}

var driver = sync.OnceValues(func() (*dl.Library, error) { return dl.Open("libcuda.so.1") })

// call calls a driver function in the GPU's context, and fails the test if the function returns an error.
//
//go:uintptrescapes
func (f Foreign) call(name string, args ...uintptr) {
	f.T.Helper()
	OK(f.T, f.GPU.Do(func() error {
		f.callHere(name, args...)
		return nil
	}))
}

// callHere is like call, in whatever context is current.
//
//go:uintptrescapes
func (f Foreign) callHere(name string, args ...uintptr) {
	f.T.Helper()
	lib, err := driver()
	OK(f.T, err)
	function := &dl.Func{Name: name}
	OK(f.T, lib.Bind(function))
	if code := int32(function.Call(args...)); code != 0 {
		f.T.Fatal(&cuda.Error{Call: name, Code: int(code)})
	}
}

// Alloc makes a driver allocation of exactly the given size, so that a memory checker sees any overrun. The memory
// is freed when the test ends.
func (f Foreign) Alloc(bytes int) device.Buffer {
	var addr uintptr
	f.call("cuMemAlloc_v2", uintptr(unsafe.Pointer(&addr)), uintptr(max(bytes, 1)))
	f.T.Cleanup(func() { f.call("cuMemFree_v2", addr) })
	return device.Borrow(addr, bytes)
}

// Stream creates a driver stream, and returns it as borrowed by a GPU. The stream is destroyed when the test ends.
func (f Foreign) Stream(borrower device.Device) *device.Stream {
	const nonBlocking = 1 // CU_STREAM_NON_BLOCKING
	return f.newStream(borrower, nonBlocking)
}

// BlockingStream is like Stream, for a stream that synchronizes with the default stream.
func (f Foreign) BlockingStream(borrower device.Device) *device.Stream {
	return f.newStream(borrower, 0)
}

func (f Foreign) newStream(borrower device.Device, flags uintptr) *device.Stream {
	var handle uintptr
	f.call("cuStreamCreate", uintptr(unsafe.Pointer(&handle)), flags)
	stream, err := borrower.(*cuda.Device).BorrowStream(handle)
	OK(f.T, err)
	f.T.Cleanup(func() {
		OK(f.T, stream.Close())
		f.call("cuStreamDestroy_v2", handle)
	})
	return stream
}

// SyncDefaultStream waits for the work on the default stream.
func (f Foreign) SyncDefaultStream() { f.call("cuStreamSynchronize", 0) }

// Capture records the work that enqueue puts on a stream as a CUDA graph. It uses the strictest mode of stream
// capture, as PyTorch does. It returns functions that launch and destroy the graph. The graph is also destroyed when
// the test ends.
func (f Foreign) Capture(stream *device.Stream, enqueue func()) (launch func(*device.Stream), destroy func()) {
	f.T.Helper()
	const globalMode = 0 // CU_STREAM_CAPTURE_MODE_GLOBAL
	var graph, exec uintptr

	// A capture in the global mode must end on the thread where it began.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	f.call("cuStreamBeginCapture_v2", stream.Handle(), globalMode)
	func() {
		defer f.call("cuStreamEndCapture", stream.Handle(), uintptr(unsafe.Pointer(&graph)))
		enqueue()
	}()

	f.call("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&exec)), graph, 0)
	f.call("cuGraphDestroy", graph)
	destroy = sync.OnceFunc(func() { f.call("cuGraphExecDestroy", exec) })
	f.T.Cleanup(destroy)
	launch = func(s *device.Stream) { f.call("cuGraphLaunch", exec, s.Handle()) }
	return launch, destroy
}

// GreenContext makes a green context with half of the GPU's SMs. It returns the context, which can be made current,
// and a stream in it. Both are destroyed when the test ends.
func (f Foreign) GreenContext() (context, stream uintptr) {
	const smResource, withDefaultStream, nonBlocking = 1, 1, 1
	var whole, half [32]uint64 // each has room for a CUdevResource
	var gpu int32
	var description, green uintptr
	groups := uint32(1)
	f.call("cuCtxGetDevice", uintptr(unsafe.Pointer(&gpu)))
	f.call("cuDeviceGetDevResource", uintptr(gpu), uintptr(unsafe.Pointer(&whole)), smResource)
	f.call("cuDevSmResourceSplitByCount", uintptr(unsafe.Pointer(&half)), uintptr(unsafe.Pointer(&groups)),
		uintptr(unsafe.Pointer(&whole)), 0, 0, uintptr(f.GPU.Properties().Multiprocessors/2))
	f.call("cuDevResourceGenerateDesc", uintptr(unsafe.Pointer(&description)), uintptr(unsafe.Pointer(&half)), 1)
	f.call("cuGreenCtxCreate", uintptr(unsafe.Pointer(&green)), description, uintptr(gpu), withDefaultStream)
	f.T.Cleanup(func() { f.call("cuGreenCtxDestroy", green) })

	f.call("cuCtxFromGreenCtx", uintptr(unsafe.Pointer(&context)), green)
	f.call("cuGreenCtxStreamCreate", uintptr(unsafe.Pointer(&stream)), green, nonBlocking, 0)
	f.T.Cleanup(func() { f.call("cuStreamDestroy_v2", stream) })
	return context, stream
}

// OwnContext is like GreenContext, for an ordinary context that is not the primary one.
func (f Foreign) OwnContext() (context, stream uintptr) {
	var gpu int32
	f.call("cuCtxGetDevice", uintptr(unsafe.Pointer(&gpu)))
	OK(f.T, f.GPU.Do(func() error {
		// The new context is current until it is popped.
		f.callHere("cuCtxCreate_v2", uintptr(unsafe.Pointer(&context)), 0, uintptr(gpu))
		defer f.callHere("cuCtxPopCurrent_v2", 0)
		f.callHere("cuStreamCreate", uintptr(unsafe.Pointer(&stream)), 0)
		return nil
	}))
	f.T.Cleanup(func() { f.call("cuCtxDestroy_v2", context) })
	return context, stream
}

// InContext calls do with a context current.
func (f Foreign) InContext(context uintptr, do func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	f.callHere("cuCtxPushCurrent_v2", context)
	defer f.callHere("cuCtxPopCurrent_v2", 0)
	do()
}
