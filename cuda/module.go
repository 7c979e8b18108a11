package cuda

import (
	"fmt"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
)

// Module is compiled GPU code, loaded into a device's context.
type Module struct {
	device *Device
	handle uintptr
	image  []byte // the driver loads kernels lazily, and may come back for it
}

// LoadModule loads a fatbin, a cubin or PTX text.
func (d *Device) LoadModule(image []byte) (*Module, error) {
	m := &Module{device: d, image: append(image[:len(image):len(image)], 0)} // PTX needs the NUL
	if err := d.create(cuModuleLoadData, uintptr(unsafe.Pointer(&m.handle)), uintptr(unsafe.Pointer(&m.image[0]))); err != nil {
		return nil, err
	}
	return m, nil
}

// Close unloads the module once its kernels have run. Call it once.
func (m *Module) Close() error { return m.device.call(cuModuleUnload, m.handle) }

// Kernel is a function of a module whose one parameter has the memory layout of P.
// P holds GPU addresses as uintptr, and no Go pointer.
type Kernel[P any] struct {
	device *Device
	handle uintptr
}

// FindKernel returns the kernel that a module exports under a name.
func FindKernel[P any](m *Module, name string) (Kernel[P], error) {
	k := Kernel[P]{device: m.device}
	if err := m.device.create(cuModuleGetFunction, uintptr(unsafe.Pointer(&k.handle)), m.handle, uintptr(dl.CString(name))); err != nil {
		return k, fmt.Errorf("kernel %s: %w", name, err)
	}
	return k, nil
}

// Grid is the size of a one-dimensional launch.
type Grid struct {
	Blocks, Threads int
	SharedBytes     int // of dynamic shared memory
}

// Launch enqueues the kernel. To order it with other streams' use of its buffers, call it within
// [device.Stream.Enqueue].
func (k Kernel[P]) Launch(s *device.Stream, g Grid, param P) error {
	frame := &struct {
		argv  *P
		param P
	}{param: param}
	frame.argv = &frame.param
	return k.device.launch(s, k.handle, g, unsafe.Pointer(frame))
}

func (d *Device) launch(s *device.Stream, kernel uintptr, g Grid, argv unsafe.Pointer) error {
	return d.enqueue(s, func() error {
		return d.call(cuLaunchKernel, kernel, uintptr(g.Blocks), 1, 1, uintptr(g.Threads), 1, 1,
			uintptr(g.SharedBytes), s.Handle(), uintptr(argv), 0)
	})
}
