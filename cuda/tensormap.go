package cuda

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// TensorMap is a CUtensorMap, through which a kernel for compute capability 9.0 or later has the tensor memory
// accelerator (TMA) copy boxes of a tensor. In a kernel's parameter, it must be at a multiple of 64 bytes.
type TensorMap [16]uint64

// Tensor is a batch of row-major matrices in GPU memory, and the box that TMA copies to or from it. A kernel
// addresses a box by three coordinates: its column, its row and its matrix.
type Tensor struct {
	// Addr is the address of the first element. It must be a multiple of 16, as must LD and Stride in bytes.
	Addr uintptr
	// ElementBytes is 1, 2 or 4.
	ElementBytes      int
	Batch, Rows, Cols int
	// LD and Stride are the elements from one row to the next, and from one matrix to the next.
	LD, Stride int
	// BoxRows and BoxCols are the size of a box. A row of it must have 32, 64 or 128 bytes, and is swizzled over that
	// many bytes in shared memory.
	BoxRows, BoxCols int
}

// These values come from cuda.h.
var (
	tensorTypeByBytes    = map[int]uintptr{1: 0, 2: 1, 4: 2}
	tensorSwizzleByBytes = map[int]uintptr{32: 1, 64: 2, 128: 3}
)

const (
	tensorMapAlignment   = 64
	tensorInterleaveNone = 0
	tensorPromoteL2To128 = 2 // a whole row of a box; 256 bytes was no faster
	tensorFillWithZeros  = 0
)

// EncodeTensorMaps sets maps[i] to the map of tensors[i]. It takes several, because one call costs less than many.
// Elements outside a tensor are read as zeros, and are never written.
//
// It does not work around a fault that NVIDIA lists for some drivers on Blackwell, with tensors of under 128 KiB.
func (d *Device) EncodeTensorMaps(maps []TensorMap, tensors ...Tensor) error {
	if len(maps) < len(tensors) {
		return fmt.Errorf("%w: there are %d tensors and only %d maps", device.ErrInvalidOperand, len(tensors), len(maps))
	}
	return d.doWithoutRelaxing(func() error {
		frame := new(tensorMapFrame)
		for i, t := range tensors {
			if err := frame.encode(&maps[i], t); err != nil {
				return err
			}
		}
		return nil
	})
}

// tensorMapFrame holds everything that the driver reads and writes, so that it takes a single heap allocation.
type tensorMapFrame struct {
	sizes      [3]uint64
	strides    [2]uint64
	box, steps [3]uint32
	// result has room for a map at an aligned address, which Go cannot ask for.
	result [unsafe.Sizeof(TensorMap{}) + tensorMapAlignment]byte
}

func (f *tensorMapFrame) encode(m *TensorMap, t Tensor) error {
	elementType, knownType := tensorTypeByBytes[t.ElementBytes]
	swizzle, knownSwizzle := tensorSwizzleByBytes[t.BoxCols*t.ElementBytes]
	if !knownType || !knownSwizzle || uint(t.BoxRows) > math.MaxInt32 {
		return fmt.Errorf("%w: TMA cannot copy a box of %d×%d elements of %d bytes",
			device.ErrInvalidOperand, t.BoxRows, t.BoxCols, t.ElementBytes)
	}
	f.sizes = [3]uint64{uint64(t.Cols), uint64(t.Rows), uint64(t.Batch)}
	f.strides = [2]uint64{uint64(t.LD * t.ElementBytes), uint64(t.Stride * t.ElementBytes)}
	f.box = [3]uint32{uint32(t.BoxCols), uint32(t.BoxRows), 1}
	f.steps = [3]uint32{1, 1, 1}

	skip := -uintptr(unsafe.Pointer(&f.result)) % tensorMapAlignment
	result := (*TensorMap)(unsafe.Pointer(&f.result[skip]))
	err := call(cuTensorMapEncodeTiled, uintptr(unsafe.Pointer(result)), elementType, uintptr(len(f.sizes)), t.Addr,
		uintptr(unsafe.Pointer(&f.sizes)), uintptr(unsafe.Pointer(&f.strides)),
		uintptr(unsafe.Pointer(&f.box)), uintptr(unsafe.Pointer(&f.steps)),
		tensorInterleaveNone, swizzle, tensorPromoteL2To128, tensorFillWithZeros)
	*m = *result
	return err
}
