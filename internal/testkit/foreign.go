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

// Foreign is other CUDA code in the process, which calls the driver for itself.
type Foreign struct {
	T   testing.TB
	GPU *cuda.Device
}

var driver = sync.OnceValues(func() (*dl.Library, error) { return dl.Open("libcuda.so.1") })

//go:uintptrescapes
func (f Foreign) call(name string, args ...uintptr) {
	f.T.Helper()
	lib, err := driver()
	OK(f.T, err)
	function := &dl.Func{Name: name}
	OK(f.T, lib.Bind(function))
	OK(f.T, f.GPU.Do(func() error {
		if code := int32(function.Call(args...)); code != 0 {
			return &cuda.Error{Call: name, Code: int(code)}
		}
		return nil
	}))
}

// Alloc returns an allocation of exactly that size, so that a memory checker sees any overrun.
func (f Foreign) Alloc(bytes int) device.Buffer {
	var addr uintptr
	f.call("cuMemAlloc_v2", uintptr(unsafe.Pointer(&addr)), uintptr(max(bytes, 1)))
	f.T.Cleanup(func() { f.call("cuMemFree_v2", addr) })
	return device.Borrow(addr, bytes)
}

// Stream returns a stream of its own, as a device borrows it.
func (f Foreign) Stream(borrower device.Device) *device.Stream {
	const nonBlocking = 1
	var handle uintptr
	f.call("cuStreamCreate", uintptr(unsafe.Pointer(&handle)), nonBlocking)
	stream, err := borrower.(*cuda.Device).BorrowStream(handle)
	OK(f.T, err)
	f.T.Cleanup(func() { OK(f.T, stream.Close()); f.call("cuStreamDestroy_v2", handle) })
	return stream
}

// Capture captures a stream in the strictest mode, as PyTorch does, and returns how to launch the
// graph and how to destroy it.
func (f Foreign) Capture(stream *device.Stream, enqueue func()) (launch func(*device.Stream), destroy func()) {
	f.T.Helper()
	const global = 0
	var graph, exec uintptr
	runtime.LockOSThread() // that mode ends on the thread where it began
	defer runtime.UnlockOSThread()
	f.call("cuStreamBeginCapture_v2", stream.Handle(), global)
	func() {
		defer f.call("cuStreamEndCapture", stream.Handle(), uintptr(unsafe.Pointer(&graph)))
		enqueue()
	}()
	f.call("cuGraphInstantiateWithFlags", uintptr(unsafe.Pointer(&exec)), graph, 0)
	f.call("cuGraphDestroy", graph)
	destroy = sync.OnceFunc(func() { f.call("cuGraphExecDestroy", exec) })
	f.T.Cleanup(destroy)
	return func(s *device.Stream) { f.call("cuGraphLaunch", exec, s.Handle()) }, destroy
}
