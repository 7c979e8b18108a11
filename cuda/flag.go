package cuda

import (
	"sync/atomic"
	"unsafe"

	"github.com/gemmtune/gemmtune/internal/dl"
)

// Flag is a word of host memory through which the host and a running kernel signal each other.
type Flag struct {
	device *Device
	addr   uintptr
}

// NewFlag returns a flag that holds zero.
func (d *Device) NewFlag() (*Flag, error) {
	f := &Flag{device: d}
	if err := d.create(cuMemHostAlloc, uintptr(unsafe.Pointer(&f.addr)), unsafe.Sizeof(uint32(0)), hostAllocDeviceMap); err != nil {
		return nil, err
	}
	f.Store(0)
	return f, nil
}

// Addr returns the flag's address in a kernel, which should declare it volatile.
func (f *Flag) Addr() uintptr { return f.addr }

// Load returns the flag's value.
func (f *Flag) Load() uint32 { return dl.Pointer[atomic.Uint32](f.addr).Load() }

// Store sets the flag's value.
func (f *Flag) Store(value uint32) { dl.Pointer[atomic.Uint32](f.addr).Store(value) }

// Close releases the flag, which must not be used again. It waits for the whole context.
func (f *Flag) Close() error { return f.device.call(cuMemFreeHost, f.addr) }
