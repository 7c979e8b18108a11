package cuda

import (
	"fmt"
	"math"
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

// BuiltForPDL reports whether the code in use was compiled for compute capability 9.0 or later.
// In older code, the wait of a programmatic dependent launch cannot exist.
func (k Kernel[P]) BuiltForPDL() (bool, error) {
	var version int32
	err := k.device.call(cuFuncGetAttribute, uintptr(unsafe.Pointer(&version)), functionPTXVersion, k.handle)
	return version >= 90, err
}

// Grid is the size of a one-dimensional launch.
type Grid struct {
	Blocks, Threads int
	SharedBytes     int // of dynamic shared memory
	// PDL lets the kernel start before the previous one has quite ended. It must then run
	// griddepcontrol.wait before it touches memory.
	PDL bool
}

// launchConfig is CUlaunchConfig, and launchAttribute CUlaunchAttribute.
type (
	launchConfig struct {
		grid, block [3]uint32
		sharedBytes uint32
		stream      uintptr
		attributes  *launchAttribute
		count       uint32
	}
	launchAttribute struct {
		id    uint64
		value [16]int32
	}
)

var pdl = &launchAttribute{id: launchPDL, value: [16]int32{1}}

// Launch enqueues the kernel. To order it with other streams' use of its buffers, call it within
// [device.Stream.Enqueue].
func (k Kernel[P]) Launch(s *device.Stream, g Grid, param P) error {
	return k.device.enqueue(s, func() error {
		if uint(g.Blocks|g.Threads|g.SharedBytes) > math.MaxInt32 {
			return fmt.Errorf("%w: the grid %+v is out of range", device.ErrInvalidOperand, g)
		}
		frame := &struct {
			config launchConfig
			argv   *P
			param  P
		}{param: param}
		frame.config = launchConfig{[3]uint32{uint32(g.Blocks), 1, 1}, [3]uint32{uint32(g.Threads), 1, 1}, uint32(g.SharedBytes), s.Handle(), pdl, 0}
		if frame.argv = &frame.param; g.PDL {
			frame.config.count = 1
		}
		return k.device.call(cuLaunchKernelEx, uintptr(unsafe.Pointer(&frame.config)), k.handle, uintptr(unsafe.Pointer(&frame.argv)), 0)
	})
}
