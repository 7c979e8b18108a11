// Package cuda is an NVIDIA GPU as a device, through the driver alone: no cgo and no toolkit.
//
// It works in the GPU's primary context, so its memory and streams mix with those of any other
// CUDA code in the process. Every call may be made from any goroutine.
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
	"github.com/gemmtune/gemmtune/internal/backend"
	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/internal/inflight"
	"github.com/gemmtune/gemmtune/sm"
)

// Properties are what the driver reports of a GPU.
type Properties struct {
	Name            string
	Capability      sm.Capability
	Multiprocessors int
	ThreadsEach     int // that a multiprocessor holds at once
	SharedBytes     int // the most that a block may have
	L2Bytes         int
	ClockKHz        int // the highest
}

// Device is a GPU. It implements [device.Device].
type Device struct {
	properties  Properties
	info        device.Info
	handle      int32
	context     uintptr
	memoryPools bool
	storage     storage
	memory      *device.Memory
	runtime     backend.Runtime[device.Buffer, *device.Stream, device.Access]
	graphs      sync.Map // every open *Graph

	lost    atomic.Pointer[error]
	closing sync.Once
	calls   inflight.Calls
}

// Open returns the GPU of an ordinal, as CUDA_VISIBLE_DEVICES numbers them.
func Open(ordinal int) (*Device, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("%w: cuda:%d was asked for, and the driver shows %d", ErrNoDevice, ordinal, count)
	}
	d := &Device{}
	if err := call(cuDeviceGet, uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	if err := d.describe(ordinal); err != nil {
		return nil, err
	}
	if err := call(cuDevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&d.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	d.storage.device = d
	d.memory, d.runtime = device.NewMemory(d, backend.Device[device.Buffer]{Storage: &d.storage, PageBytes: pageBytes})
	if err := d.storage.open(d.memoryPools, ordinal); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) describe(ordinal int) error {
	var name [256]byte
	err := call(cuDeviceGetName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(d.handle))
	attribute := func(id uintptr) int {
		var value int32
		err = errors.Join(err, call(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&value)), id, uintptr(d.handle)))
		return int(value)
	}
	var total uintptr
	err = errors.Join(err, call(cuDeviceTotalMem, uintptr(unsafe.Pointer(&total)), uintptr(d.handle)))
	text, _, _ := bytes.Cut(name[:], []byte{0})
	p := Properties{
		Name:            string(text),
		Capability:      sm.Capability{Major: attribute(attributeMajor), Minor: attribute(attributeMinor)},
		Multiprocessors: attribute(attributeMultiprocessors),
		ThreadsEach:     attribute(attributeThreadsEach),
		SharedBytes:     attribute(attributeSharedBytes),
		L2Bytes:         attribute(attributeL2Bytes),
		ClockKHz:        attribute(attributeClockRate),
	}
	d.properties, d.memoryPools = p, attribute(attributeMemoryPools) != 0
	d.info = device.Info{
		Address:     fmt.Sprintf("cuda:%d", ordinal),
		Model:       fmt.Sprintf("%s/sm%d%d/%d", p.Name, p.Capability.Major, p.Capability.Minor, p.Multiprocessors),
		MemoryBytes: int(total),
		CacheBytes:  p.L2Bytes,
	}
	return err
}

// Info implements [device.Device].
func (d *Device) Info() device.Info { return d.info }

// Properties returns what the driver reports of the GPU.
func (d *Device) Properties() Properties { return d.properties }

// Memory implements [device.Device].
func (d *Device) Memory() *device.Memory { return d.memory }

// Do calls f on a thread where the GPU's context is current, as calls to any CUDA library need,
// and then gives the thread back its own. What f does to other streams spoils nobody's capture.
func (d *Device) Do(f func() error) error {
	if err := d.storage.Lost(); err != nil {
		return err
	}
	if !d.calls.Enter() {
		return fmt.Errorf("%s: %w", d.info.Address, device.ErrClosed)
	}
	defer d.calls.Leave()
	return d.inContext(func() error {
		if err := f(); err != nil {
			return d.diagnose(err)
		}
		return nil
	})
}

func (d *Device) inContext(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := call(cuCtxPushCurrent, d.context); err != nil {
		return err
	}
	defer cuCtxPopCurrent.Call(0)

	// In its usual mode, a thread that allocates or waits ends every capture that was begun in that mode.
	mode := new(int32(captureModeRelaxed))
	exchangeMode := func() { cuThreadExchangeStreamCaptureMode.Call(uintptr(unsafe.Pointer(mode))) }
	exchangeMode()
	defer exchangeMode()
	return f()
}

// diagnose finds whether a failure means that the context is dead. Libraries each report that in
// their own way, but it is the only reason why a query of an idle stream fails.
func (d *Device) diagnose(err error) error {
	if d.storage.stream == 0 || errors.Is(err, device.ErrLost) {
		return err
	}
	fault, failed := errors.AsType[*Error](call(cuStreamQuery, d.storage.stream))
	if !failed || fault.Code == errorNotReady {
		return err
	}
	d.lost.Store(new(fmt.Errorf("%s: %w: %w", d.info.Address, device.ErrLost, fault)))
	return *d.lost.Load()
}

// call makes one call in the GPU's context. Pointers are converted as for [dl.Func.Call].
//
//go:uintptrescapes
func (d *Device) call(f *dl.Func, args ...uintptr) error {
	return d.Do(func() error { return call(f, args...) })
}

// create is call for a function that takes device memory, which may have to be reclaimed first.
//
//go:uintptrescapes
func (d *Device) create(f *dl.Func, args ...uintptr) error {
	return d.memory.Retry(func() error { return d.call(f, args...) })
}

// Close implements [device.Device]. Closing again does nothing.
func (d *Device) Close() (err error) {
	if d.memory.Capturing() {
		return fmt.Errorf("closing %s: %w", d.info.Address, device.ErrCapturing)
	}
	d.closing.Do(func() {
		err = d.memory.Close()
		for graph := range d.graphs.Range {
			err = errors.Join(err, graph.(*Graph).Close())
		}
		d.calls.Close()
		err = errors.Join(err, d.inContext(d.storage.close))
		err = cmp.Or(d.storage.Lost(), err) // once, and not for each thing that died with the context
		err = errors.Join(err, call(cuDevicePrimaryCtxRelease, uintptr(d.handle)))
	})
	return err
}
