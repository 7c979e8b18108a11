// Package cuda is an NVIDIA GPU as a device, through the driver alone: no cgo and no toolkit.
//
// It works in the GPU's primary context, so its memory and streams mix with those of any other
// CUDA code in the process. Every call may be made from any goroutine.
package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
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
	closed      atomic.Bool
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
		Address:    fmt.Sprintf("cuda:%d", ordinal),
		Model:      fmt.Sprintf("%s/sm%d%d/%d", p.Name, p.Capability.Major, p.Capability.Minor, p.Multiprocessors),
		CacheBytes: p.L2Bytes,
	}
	return err
}

// Info implements [device.Device].
func (d *Device) Info() device.Info { return d.info }

// Properties returns what the driver reports of the GPU.
func (d *Device) Properties() Properties { return d.properties }

// Do calls f on a thread where the GPU's context is current, as calls to any CUDA library need,
// and then gives the thread back its own.
func (d *Device) Do(f func() error) error {
	if d.closed.Load() {
		return fmt.Errorf("%s: %w", d.info.Address, device.ErrClosed)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := call(cuCtxPushCurrent, d.context); err != nil {
		return err
	}
	defer cuCtxPopCurrent.Call(0)
	return f()
}

// call makes one call in the GPU's context. Pointers are converted as for [dl.Func.Call].
//
//go:uintptrescapes
func (d *Device) call(f *dl.Func, args ...uintptr) error {
	return d.Do(func() error { return call(f, args...) })
}

// Close gives up this Device's hold on the context. Closing again does nothing.
func (d *Device) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	return call(cuDevicePrimaryCtxRelease, uintptr(d.handle))
}
