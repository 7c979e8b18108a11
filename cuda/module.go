package cuda

import (
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/internal/dryrun"
)

// Module is compiled GPU code that has been loaded into a device's context. [FindKernel] returns its kernels.
type Module struct {
	device *Device
	handle uintptr
	image  []byte // kept alive because the driver loads kernels lazily, and may read the image later
}

// LoadModule loads a module from image, which holds a fatbin, a cubin or PTX text.
func (d *Device) LoadModule(image []byte) (*Module, error) {
	// PTX text must end in a NUL. Clipping makes append copy the image, and leave the caller's array alone.
	m := &Module{device: d, image: append(slices.Clip(image), 0)}
	err := d.callWithReclaim(cuModuleLoadData, uintptr(unsafe.Pointer(&m.handle)), uintptr(unsafe.Pointer(&m.image[0])))
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Close unloads the module once its kernels have run. Call Close only once.
func (m *Module) Close() error { return m.device.call(cuModuleUnload, m.handle) }

// Kernel is a kernel function in a [Module]. The kernel must take a single parameter, usually a struct, with the
// same memory layout as P. P must hold GPU addresses as uintptr values, and must not contain Go pointers.
type Kernel[P any] struct {
	device *Device
	handle uintptr
}

// FindKernel returns the kernel that m exports under the given name. It cannot check that P matches the
// kernel's parameter.
func FindKernel[P any](m *Module, name string) (Kernel[P], error) {
	k := Kernel[P]{device: m.device}
	err := m.device.callWithReclaim(cuModuleGetFunction,
		uintptr(unsafe.Pointer(&k.handle)), m.handle, uintptr(dl.CString(name)))
	if err != nil {
		return k, fmt.Errorf("kernel %s: %w", name, err)
	}
	return k, nil
}

// BuiltForPDL reports whether the loaded kernel was compiled for compute capability 9.0 or later. Code for an
// older architecture cannot contain the wait that a programmatic dependent launch (PDL) requires, so it must not
// be launched with [Grid.PDL].
func (k Kernel[P]) BuiltForPDL() (bool, error) {
	const firstWithPDL = 90 // compute_90
	var version int32
	err := k.device.call(cuFuncGetAttribute, uintptr(unsafe.Pointer(&version)), functionPTXVersion, k.handle)
	return version >= firstWithPDL, err
}

// AllowSharedBytes raises the most dynamic shared memory that a launch of the kernel may have, which starts at
// 48 KiB. The limit is [Properties.SharedBytes], less the kernel's static shared memory.
func (k Kernel[P]) AllowSharedBytes(bytes int) error {
	return k.device.call(cuFuncSetAttribute, k.handle, functionSharedBytes, uintptr(bytes))
}

// Grid is the configuration of a one-dimensional kernel launch.
type Grid struct {
	// Blocks is the number of thread blocks, and Threads is the number of threads in each block.
	Blocks, Threads int
	// SharedBytes is the size of each block's dynamic shared memory.
	SharedBytes int
	// PDL enables programmatic dependent launch, which lets the kernel start before the previous kernel on the
	// stream has finished. The kernel must then execute griddepcontrol.wait before it accesses memory.
	PDL bool
	// Cluster is the number of blocks in each thread block cluster, and must divide Blocks. Zero means one. More than
	// one needs compute capability 9.0 or later.
	Cluster int
}

// launchConfig has the layout of CUlaunchConfig.
type launchConfig struct {
	grid, block   [3]uint32
	sharedBytes   uint32
	stream        uintptr
	attributes    *launchAttribute
	numAttributes uint32
}

// launchAttribute has the layout of CUlaunchAttribute.
type launchAttribute struct {
	id    uint64
	value [16]int32
}

// appendAttributes appends the launch attributes that the grid needs, of which there are at most two.
func (g Grid) appendAttributes(attributes []launchAttribute) []launchAttribute {
	if g.PDL {
		attributes = append(attributes, launchAttribute{id: launchPDL, value: [16]int32{1}})
	}
	if g.Cluster > 1 {
		attributes = append(attributes, launchAttribute{id: launchCluster, value: [16]int32{int32(g.Cluster), 1, 1}})
	}
	return attributes
}

// Launch enqueues the kernel on s, with param as its argument. Launch does not know which buffers the kernel
// uses. To order the kernel with other streams that use them, call Launch inside [device.Stream.Enqueue].
func (k Kernel[P]) Launch(s *device.Stream, g Grid, param P) error {
	return k.device.enqueue(s, func() error {
		// The conversion to uint makes a negative value fail this test too.
		if uint(g.Blocks|g.Threads|g.SharedBytes|g.Cluster) > math.MaxInt32 {
			return fmt.Errorf("%w: the grid %+v is out of range", device.ErrInvalidOperand, g)
		}

		// Everything that the driver reads is in one struct, so that it takes a single heap allocation.
		frame := &struct {
			config     launchConfig
			attributes [2]launchAttribute
			argv       *P // the array of pointers to the kernel's arguments, which has one element
			param      P
		}{param: param}
		if log := dryrun.LogOf(s); log != nil {
			*log = append(*log, k.describe(g, &frame.param))
			return nil
		}

		frame.argv = &frame.param
		frame.config = launchConfig{
			grid:          [3]uint32{uint32(g.Blocks), 1, 1},
			block:         [3]uint32{uint32(g.Threads), 1, 1},
			sharedBytes:   uint32(g.SharedBytes),
			stream:        s.Handle(),
			attributes:    &frame.attributes[0],
			numAttributes: uint32(len(g.appendAttributes(frame.attributes[:0]))),
		}
		return k.device.doWithoutRelaxing(func() error {
			return call(cuLaunchKernelEx, uintptr(unsafe.Pointer(&frame.config)), k.handle, uintptr(unsafe.Pointer(&frame.argv)), 0)
		})
	})
}

func (k Kernel[P]) describe(g Grid, param *P) dryrun.Launch {
	return dryrun.Launch{
		Config: dryrun.Config{
			Function: k.handle, Blocks: g.Blocks, Threads: g.Threads, SharedBytes: g.SharedBytes, Cluster: g.Cluster, PDL: g.PDL,
		},
		Param: unsafe.Slice((*byte)(unsafe.Pointer(param)), unsafe.Sizeof(*param)),
	}
}
