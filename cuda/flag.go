package cuda

import (
	"sync/atomic"
	"unsafe"

	"github.com/gemmtune/gemmtune/internal/dl"
)

// Flag is a 32-bit word of pinned host memory that the GPU can also access. The host and a running kernel can
// use it to signal each other.
type Flag struct {
	device *Device
	addr   uintptr
}

// NewFlag returns a new flag whose value is zero.
func (d *Device) NewFlag() (*Flag, error) {
	f := &Flag{device: d}
	const size = unsafe.Sizeof(uint32(0))
	err := d.callWithReclaim(cuMemHostAlloc, uintptr(unsafe.Pointer(&f.addr)), size, hostAllocDeviceMap)
	if err != nil {
		return nil, err
	}
	f.Store(0)
	return f, nil
}

// Addr returns the address at which a kernel can access the flag. The kernel should use a volatile pointer.
func (f *Flag) Addr() uintptr { return f.addr }

// Load atomically reads the flag's value.
func (f *Flag) Load() uint32 { return dl.Pointer[atomic.Uint32](f.addr).Load() }

// Store atomically sets the flag's value.
func (f *Flag) Store(value uint32) { dl.Pointer[atomic.Uint32](f.addr).Store(value) }

// Close releases the flag, which must not be used again. It blocks until all the work in the GPU's context has
// finished.
func (f *Flag) Close() error { return f.device.call(cuMemFreeHost, f.addr) }
