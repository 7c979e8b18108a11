package device

import (
	"fmt"
	"unsafe"
)

// Buffer refers to a range of a device's memory. Like a Go slice, it is a small value, and copying or slicing
// a Buffer does not copy the memory. The zero Buffer is empty.
//
// A Buffer either comes from [Stream.Alloc], or is borrowed: [Borrow] and [BorrowHost] wrap memory that the
// caller owns.
type Buffer struct {
	gpu  uintptr // the address, if the memory is on a GPU
	host *byte   // the address, if the memory is on the host
	size int

	allocation *allocation // nil if the memory is borrowed
}

// Borrow returns a buffer that refers to GPU memory which the caller has allocated. The caller remains
// responsible for freeing the memory, and for synchronizing its use between streams.
func Borrow(addr uintptr, bytes int) Buffer { return Buffer{gpu: addr, size: bytes} }

// BorrowHost returns a buffer that refers to the memory of data, for use on the host device.
func BorrowHost(data []byte) Buffer { return Buffer{host: unsafe.SliceData(data), size: len(data)} }

// Addr returns the address of the buffer's first byte.
func (b Buffer) Addr() uintptr { return b.gpu | uintptr(unsafe.Pointer(b.host)) }

// Len returns the buffer's size in bytes.
func (b Buffer) Len() int { return b.size }

// Bytes returns the memory of a host buffer, without copying it. For a GPU buffer, Bytes returns nil.
func (b Buffer) Bytes() []byte {
	if b.host == nil {
		return nil
	}
	return unsafe.Slice(b.host, b.size)
}

// Slice returns a buffer that refers to the bytes [from, to) of b. If the range is out of bounds, Slice does
// not panic. It returns a buffer of negative length, which every operation rejects with [ErrInvalidOperand].
func (b Buffer) Slice(from, to int) Buffer {
	if from < 0 || from > to || to > b.size {
		return Buffer{size: -1}
	}
	if from == to {
		return Buffer{}
	}

	if b.host != nil {
		b.host = &b.Bytes()[from]
	} else {
		b.gpu += uintptr(from)
	}
	b.size = to - from
	return b
}

// Holds checks that the buffer has at least the given number of bytes, has not been freed, and is in memory
// that dev can use. Otherwise it returns an [ErrInvalidOperand], whose message refers to the buffer as name.
//
// If bytes is zero, any buffer passes except an out-of-bounds slice. Holds cannot tell which GPU a borrowed
// buffer is on.
func (b Buffer) Holds(dev Device, name string, bytes int) error {
	if dev == nil {
		return invalidf("there is no stream or device for %s", name)
	}

	switch {
	case b.size < 0:
		return invalidf("%s is a slice that runs outside its buffer", name)
	case bytes == 0:
		return nil
	case b.size < bytes || bytes < 0:
		return invalidf("%s has %d bytes and needs %d", name, b.size, bytes)
	case b.Addr() == 0:
		return invalidf("%s has a null address", name)
	case b.Addr()+uintptr(bytes) < b.Addr():
		return invalidf("%s, at %#x, runs %d bytes past the last address", name, b.Addr(), b.Addr()+uintptr(bytes))
	case b.allocation != nil && b.allocation.freed.Load():
		return fmt.Errorf("%s, at %#x: %w", name, b.Addr(), ErrFreed)
	case b.allocation != nil && b.allocation.memory.device == dev:
		return nil
	}
	return b.checkLocation(dev.Info().Address, name)
}

// checkLocation checks that the buffer's memory is on the device with the given [Info.Address].
func (b Buffer) checkLocation(address, name string) error {
	switch {
	case address == Host && b.host == nil:
		return invalidf("%s is GPU memory, but the device is the host", name)
	case address != Host && b.host != nil:
		return invalidf("%s is host memory, but the device is %s", name, address)
	case b.allocation == nil:
		return nil
	}

	if actual := b.allocation.memory.device.Info().Address; actual != address {
		return invalidf("%s is on %s, but the device is %s", name, actual, address)
	}
	return nil
}
