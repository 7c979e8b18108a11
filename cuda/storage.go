package cuda

import (
	"errors"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// pageBytes is the size of a page that small buffers share.
const pageBytes = 16 << 20

// poolProps has the layout of CUmemPoolProps.
type poolProps struct {
	allocation, handles, locationType, locationID int32
	_                                             [9]uint64
}

// storage allocates GPU memory from the driver. It implements backend.Storage.
//
// cuMemFree waits for every stream in the context. To avoid that wait, storage uses a stream-ordered memory pool
// that caches nothing, on a private stream that has no other work. It falls back to cuMemAlloc and cuMemFree on a
// GPU that does not support memory pools.
type storage struct {
	device *Device
	stream uintptr // the private CUstream
	pool   uintptr // the CUmemoryPool, or zero if the GPU does not support pools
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

	// Synchronize even after a failure: until then, the pool keeps the memory that the failed call had gathered.
	err := s.device.call(cuMemAllocFromPoolAsync, uintptr(unsafe.Pointer(&addr)), uintptr(bytes), s.pool, s.stream)
	return device.Borrow(addr, bytes), errors.Join(err, s.sync())
}

func (s *storage) Free(b device.Buffer) error {
	if s.pool == 0 {
		return s.device.call(cuMemFree, b.Addr())
	}
	err := s.device.call(cuMemFreeAsync, b.Addr(), s.stream)
	return errors.Join(err, s.sync())
}

func (s *storage) Lost() error {
	if lost := s.device.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

func (s *storage) sync() error { return s.device.call(cuStreamSynchronize, s.stream) }

// close destroys the pool and the private stream. The GPU's context must be current. All other calls on the
// device must have returned, because any call that fails queries the stream in checkLost.
func (s *storage) close() (err error) {
	if s.pool != 0 {
		err = call(cuMemPoolDestroy, s.pool)
	}
	if s.stream != 0 {
		err = errors.Join(err, call(cuStreamDestroy, s.stream))
	}
	return err
}

// FreeBytes returns the amount of GPU memory that no process has reserved. Memory that this device's allocator
// has cached does not count as free.
func (d *Device) FreeBytes() (int, error) {
	var free, total uintptr
	err := d.call(cuMemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return int(free), err
}
