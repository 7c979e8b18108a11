// Package cuda implements [device.Device] for NVIDIA GPUs, and adds CUDA graphs, events, and modules for the
// caller's own kernels.
//
// The package loads NVIDIA's driver at run time, and needs neither cgo nor the CUDA toolkit. It works in the
// GPU's primary context, as the CUDA runtime does, so it can share memory and streams with other CUDA code in
// the process. Every function and method may be called from any goroutine.
package cuda

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/activity"
	"github.com/gemmtune/gemmtune/internal/backend"
	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/internal/inflight"
	"github.com/gemmtune/gemmtune/sm"
)

// Properties describes a GPU's hardware, as the driver reports it.
type Properties struct {
	Name            string        // the product name, such as "NVIDIA H200"
	Capability      sm.Capability // the compute capability
	Multiprocessors int           // the number of SMs, which under MPS is this process's share of them
	ThreadsEach     int           // the most threads that can be resident on one SM
	SharedBytes     int           // the most shared memory that a thread block can opt in to
	L2Bytes         int           // the size of the L2 cache
	ClockKHz        int           // the peak SM clock rate
	MPS             bool          // whether this process shares the GPU through the Multi-Process Service
}

// Device is an open GPU. It implements [device.Device], and is safe for concurrent use.
type Device struct {
	properties    Properties
	info          device.Info
	handle        int32   // the CUdevice
	context       uintptr // the primary CUcontext
	memoryPools   bool    // whether the GPU supports stream-ordered memory pools
	storage       storage
	memory        *device.Memory
	runtime       backend.Runtime[device.Buffer, *device.Stream, device.Access]
	graphs        sync.Map // its keys are the open *Graph values
	defaultStream defaultStreamFollower

	lost      atomic.Pointer[error] // set once a fault has made the context unusable
	closeOnce sync.Once
	calls     inflight.Calls
}

// Open opens the GPU with the given ordinal, counting from zero among the GPUs that CUDA_VISIBLE_DEVICES leaves
// visible. It returns [ErrNoDriver] if NVIDIA's driver is not installed, and [ErrNoDevice] if there is no such
// GPU.
func Open(ordinal int) (*Device, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("%w: cuda:%d was requested, but the number of visible GPUs is %d",
			ErrNoDevice, ordinal, count)
	}

	d := &Device{}
	if err := call(cuDeviceGet, uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	if err := call(cuDevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&d.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	// Under MPS, the driver counts only the SMs that the current context may use. The query runs in our context, so
	// that a share of a GPU does not get the whole GPU's model.
	if err := d.inContext(func() error { return d.queryProperties(ordinal) }); err != nil {
		return nil, errors.Join(err, call(cuDevicePrimaryCtxRelease, uintptr(d.handle)))
	}

	d.storage.device = d
	d.defaultStream.device = d
	d.memory, d.runtime = device.NewMemory(d, backend.Device[device.Buffer]{Storage: &d.storage, PageBytes: pageBytes})
	if err := d.storage.open(d.memoryPools, ordinal); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	activity.Add(d.info.Address, d, &d.defaultStream)
	return d, nil
}

// queryProperties fills in d.properties, d.memoryPools and d.info from the driver.
func (d *Device) queryProperties(ordinal int) error {
	var name [256]byte
	err := call(cuDeviceGetName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(d.handle))
	nameText, _, _ := bytes.Cut(name[:], []byte{0})

	var totalBytes uintptr
	totalErr := call(cuDeviceTotalMem, uintptr(unsafe.Pointer(&totalBytes)), uintptr(d.handle))
	err = errors.Join(err, totalErr)

	attribute := func(id uintptr) int {
		var value int32
		attributeErr := call(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&value)), id, uintptr(d.handle))
		err = errors.Join(err, attributeErr)
		return int(value)
	}
	p := Properties{
		Name:            string(nameText),
		Capability:      sm.Capability{Major: attribute(attributeMajor), Minor: attribute(attributeMinor)},
		Multiprocessors: attribute(attributeMultiprocessors),
		ThreadsEach:     attribute(attributeThreadsEach),
		SharedBytes:     attribute(attributeSharedBytes),
		L2Bytes:         attribute(attributeL2Bytes),
		ClockKHz:        attribute(attributeClockRate),
		MPS:             d.usesMPS(),
	}
	d.properties = p
	d.memoryPools = attribute(attributeMemoryPools) != 0
	d.info = device.Info{
		Address:     fmt.Sprintf("cuda:%d", ordinal),
		Model:       fmt.Sprintf("%s/sm%d%d/%d", p.Name, p.Capability.Major, p.Capability.Minor, p.Multiprocessors),
		MemoryBytes: int(totalBytes),
		CacheBytes:  p.L2Bytes,
	}
	return err
}

// usesMPS reports whether the process is a client of the Multi-Process Service. A driver that is too old to
// know the attribute is taken to mean yes, because that is the cautious answer.
func (d *Device) usesMPS() bool {
	var enabled int32
	err := call(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&enabled)), attributeMPS, uintptr(d.handle))
	return err != nil || enabled != 0
}

// Info returns the GPU's address, model and memory sizes.
func (d *Device) Info() device.Info { return d.info }

// Properties returns the GPU's hardware properties.
func (d *Device) Properties() Properties { return d.properties }

// Memory returns the caching allocator that the GPU's streams share.
func (d *Device) Memory() *device.Memory { return d.memory }

// Do calls f on an OS thread where the GPU's context is current, and then restores the thread's previous
// context. Wrap your own calls to the driver or to any CUDA library in Do.
//
// While f runs, the thread's stream capture mode is relaxed. So f can allocate memory, or wait for a stream that
// is not being captured, without invalidating a capture in progress elsewhere in the process.
func (d *Device) Do(f func() error) error {
	return d.doWithoutRelaxing(func() error { return withCaptureRelaxed(f) })
}

// doWithoutRelaxing is a faster Do for calls that every capture mode allows, such as a kernel's launch.
func (d *Device) doWithoutRelaxing(f func() error) error {
	if err := d.storage.Lost(); err != nil {
		return err
	}
	if !d.calls.Enter() {
		return fmt.Errorf("%s: %w", d.info.Address, device.ErrClosed)
	}
	defer d.calls.Leave()
	return d.inContext(func() error {
		if err := f(); err != nil {
			return withCaptureRelaxed(func() error { return d.checkLost(err) })
		}
		return nil
	})
}

// inContext calls f with the GPU's context current. Unlike Do, it also works on a device that is lost or closing.
func (d *Device) inContext(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var current uintptr
	if call(cuCtxGetCurrent, uintptr(unsafe.Pointer(&current))) == nil && current == d.context {
		return f() // this is the usual case in a thread of a C program
	}
	if err := call(cuCtxPushCurrent, d.context); err != nil {
		return err
	}
	defer cuCtxPopCurrent.Call(0)
	return f()
}

// withCaptureRelaxed calls f with the capture mode relaxed. The goroutine must be locked to its thread.
func withCaptureRelaxed(f func() error) error {
	// In the default (global) capture mode, a thread that allocates or synchronizes invalidates every capture
	// that was begun in that mode. The first exchange relaxes the mode, and the second restores it.
	mode := new(int32(captureModeRelaxed))
	exchangeMode := func() { cuThreadExchangeStreamCaptureMode.Call(uintptr(unsafe.Pointer(mode))) }
	exchangeMode()
	defer exchangeMode()
	return f()
}

// checkLost returns a [device.ErrLost] if the context has become unusable, and otherwise returns err. Each
// library reports a dead context in its own way, so checkLost queries the allocator's idle stream instead.
// A dead context is the only reason for that query to fail.
func (d *Device) checkLost(err error) error {
	if d.storage.stream == 0 || errors.Is(err, device.ErrLost) {
		return err
	}

	queryErr := call(cuStreamQuery, d.storage.stream)
	fault, failed := errors.AsType[*Error](queryErr)
	if !failed || fault.Code == errorNotReady {
		return err
	}

	lost := fmt.Errorf("%s: %w: %w", d.info.Address, device.ErrLost, fault)
	d.lost.Store(&lost)
	return *d.lost.Load()
}

// call calls a driver function in the GPU's context. Convert pointers to uintptr in the argument list itself,
// as [dl.Func.Call] requires.
//
//go:uintptrescapes
func (d *Device) call(f *dl.Func, args ...uintptr) error {
	return d.Do(func() error { return call(f, args...) })
}

// callWithReclaim is like call, for a function that may need device memory. If the function runs out of memory,
// callWithReclaim releases cached memory and calls the function once more.
//
//go:uintptrescapes
func (d *Device) callWithReclaim(f *dl.Func, args ...uintptr) error {
	return d.memory.Retry(func() error { return d.call(f, args...) })
}

// Close waits for the GPU's streams, releases its streams, buffers and graphs, and releases the primary context.
// Closing again does nothing. If any stream is being captured, Close does nothing and returns
// [device.ErrCapturing].
func (d *Device) Close() (err error) {
	if d.memory.Capturing() {
		return fmt.Errorf("closing %s: %w", d.info.Address, device.ErrCapturing)
	}
	d.closeOnce.Do(func() {
		activity.Remove(d.info.Address, d)
		err = errors.Join(d.defaultStream.close(), d.memory.Close())
		for graph := range d.graphs.Range {
			err = errors.Join(err, graph.(*Graph).Close())
		}

		d.calls.Close()
		err = errors.Join(err, d.inContext(func() error { return withCaptureRelaxed(d.storage.close) }))
		// Report a lost device once, in place of an error for each object that died with the context.
		err = cmp.Or(d.storage.Lost(), err)
		err = errors.Join(err, call(cuDevicePrimaryCtxRelease, uintptr(d.handle)))
	})
	return err
}
