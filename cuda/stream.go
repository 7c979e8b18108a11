package cuda

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
)

// Stream is a CUDA stream. It implements [device.Stream].
type Stream struct {
	device    *Device
	handle    uintptr
	borrowed  bool
	workspace device.Workspace
	closed    atomic.Bool
}

// NewStream returns a [*Stream] that does not wait for the default stream.
func (d *Device) NewStream() (device.Stream, error) {
	s := &Stream{device: d}
	if err := d.call(cuStreamCreate, uintptr(unsafe.Pointer(&s.handle)), streamNonBlocking); err != nil {
		return nil, err
	}
	return s, nil
}

// BorrowStream wraps a CUstream or cudaStream_t of the GPU's primary context; zero is the default
// stream. Keep the result, which holds the stream's workspace. Its Close leaves the handle open.
func (d *Device) BorrowStream(handle uintptr) *Stream {
	return &Stream{device: d, handle: handle, borrowed: true}
}

// AsStream returns the open CUDA stream that s is, or a [device.ErrInvalidOperand].
func AsStream(s device.Stream) (*Stream, error) {
	stream, ok := s.(*Stream)
	if !ok || stream == nil {
		return nil, fmt.Errorf("%w: the stream is a %T, not a CUDA stream", device.ErrInvalidOperand, s)
	}
	return stream, stream.open()
}

func (s *Stream) open() error {
	if s.closed.Load() {
		return fmt.Errorf("stream: %w", device.ErrClosed)
	}
	return nil
}

// call is [Device.call] for an open stream.
//
//go:uintptrescapes
func (s *Stream) call(f *dl.Func, args ...uintptr) error {
	if err := s.open(); err != nil {
		return err
	}
	return s.device.call(f, args...)
}

// Handle returns the CUstream.
func (s *Stream) Handle() uintptr { return s.handle }

// Device implements [device.Stream]. A nil or zero Stream has none.
func (s *Stream) Device() device.Device {
	if s == nil || s.device == nil {
		return nil
	}
	return s.device
}

// Workspace implements [device.Stream].
func (s *Stream) Workspace() *device.Workspace { return &s.workspace }

// Alloc implements [device.Stream].
func (s *Stream) Alloc(bytes int) (device.Buffer, error) {
	var addr uintptr
	var err error
	switch {
	case bytes < 0:
		err = device.ErrInvalidOperand
	case bytes == 0:
	case s.device.memoryPools:
		err = s.call(cuMemAllocAsync, uintptr(unsafe.Pointer(&addr)), uintptr(bytes), s.handle)
	default:
		err = s.call(cuMemAlloc, uintptr(unsafe.Pointer(&addr)), uintptr(bytes))
	}
	if err != nil {
		return device.Buffer{}, fmt.Errorf("allocating %d bytes: %w", bytes, err)
	}
	return device.Borrow(addr, bytes), nil
}

// Free implements [device.Stream]. On a GPU without memory pools it waits for the whole context.
func (s *Stream) Free(b device.Buffer) error {
	if err := b.Holds(s.device, "the buffer", b.Len()); err != nil || b.Len() == 0 {
		return err
	}
	if s.device.memoryPools {
		return s.call(cuMemFreeAsync, b.Addr(), s.handle)
	}
	return s.call(cuMemFree, b.Addr())
}

// Fill implements [device.Stream].
func (s *Stream) Fill(dst device.Buffer, value byte) error {
	if err := dst.Holds(s.device, "the destination", dst.Len()); err != nil || dst.Len() <= 0 {
		return err
	}
	return s.call(cuMemsetD8Async, dst.Addr(), uintptr(value), uintptr(dst.Len()), s.handle)
}

// Upload implements [device.Stream].
func (s *Stream) Upload(dst device.Buffer, src []byte) error {
	if err := dst.Holds(s.device, "the destination", len(src)); err != nil || len(src) == 0 {
		return err
	}
	// The driver has read pageable memory, which Go's is, by the time it returns.
	return s.call(cuMemcpyHtoDAsync, dst.Addr(), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), s.handle)
}

// Download implements [device.Stream].
func (s *Stream) Download(dst []byte, src device.Buffer) error {
	if err := src.Holds(s.device, "the source", len(dst)); err != nil {
		return err
	}
	if len(dst) > 0 {
		if err := s.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&dst[0])), src.Addr(), uintptr(len(dst)), s.handle); err != nil {
			return err
		}
	}
	return s.Synchronize()
}

// Synchronize implements [device.Stream].
func (s *Stream) Synchronize() error { return s.call(cuStreamSynchronize, s.handle) }

// Close implements [device.Stream]. Closing again does nothing.
func (s *Stream) Close() error {
	err := s.workspace.Free(s)
	if s.closed.Swap(true) || s.borrowed {
		return err
	}
	return errors.Join(err, s.device.call(cuStreamDestroy, s.handle))
}
