package cuda

import (
	"errors"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// pageBytes is the size of a page that small buffers share.
const pageBytes = 16 << 20

// poolProps is CUmemPoolProps.
type poolProps struct {
	allocation, handles, locationType, locationID int32
	_                                             [9]uint64
}

// storage takes memory from the driver. It is a backend.Storage.
//
// cuMemFree would wait for every stream of the context. So it uses a pool of the driver's that caches
// nothing, on a stream that has no other work, unless the GPU has no such pools.
type storage struct {
	device       *Device
	stream, pool uintptr
}

func (s *storage) open(hasPools bool, ordinal int) error {
	err := s.device.call(cuStreamCreate, uintptr(unsafe.Pointer(&s.stream)), streamNonBlocking)
	if err != nil || !hasPools {
		return err
	}
	props := poolProps{allocation: allocationPinned, locationType: locationDevice, locationID: int32(ordinal)}
	return s.device.call(cuMemPoolCreate, uintptr(unsafe.Pointer(&s.pool)), uintptr(unsafe.Pointer(&props)))
}

func (s *storage) Alloc(bytes int) (device.Buffer, error) {
	var addr uintptr
	if s.pool == 0 {
		err := s.device.call(cuMemAlloc, uintptr(unsafe.Pointer(&addr)), uintptr(bytes))
		return device.Borrow(addr, bytes), err
	}
	// The pool keeps what a failed call had gathered, until the wait.
	err := s.device.call(cuMemAllocFromPoolAsync, uintptr(unsafe.Pointer(&addr)), uintptr(bytes), s.pool, s.stream)
	return device.Borrow(addr, bytes), errors.Join(err, s.wait())
}

func (s *storage) Free(b device.Buffer) error {
	if s.pool == 0 {
		return s.device.call(cuMemFree, b.Addr())
	}
	return errors.Join(s.device.call(cuMemFreeAsync, b.Addr(), s.stream), s.wait())
}

func (s *storage) Lost() error {
	if lost := s.device.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

func (s *storage) wait() error { return s.device.call(cuStreamSynchronize, s.stream) }

// close runs in the context, after every other call: any of those may query the stream.
func (s *storage) close() (err error) {
	if s.pool != 0 {
		err = call(cuMemPoolDestroy, s.pool)
	}
	if s.stream != 0 {
		err = errors.Join(err, call(cuStreamDestroy, s.stream))
	}
	return err
}

// FreeBytes returns the GPU's memory that nothing, in any process, has reserved.
func (d *Device) FreeBytes() (int, error) {
	var free, total uintptr
	err := d.call(cuMemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return int(free), err
}
