package device

import (
	"fmt"
	"unsafe"
)

// Buffer is a range of a device's memory. It is a plain value: copying or slicing it copies no memory.
// The zero Buffer is empty.
type Buffer struct {
	gpu  uintptr
	host *byte
	size int

	allocation *allocation // nil if the memory is borrowed
}

// Borrow returns a buffer over GPU memory that the caller has allocated.
func Borrow(addr uintptr, bytes int) Buffer { return Buffer{gpu: addr, size: bytes} }

// BorrowHost returns a buffer over a slice, for the host device.
func BorrowHost(data []byte) Buffer { return Buffer{host: unsafe.SliceData(data), size: len(data)} }

// Addr returns the address of the first byte.
func (b Buffer) Addr() uintptr { return b.gpu | uintptr(unsafe.Pointer(b.host)) }

// Len returns the size in bytes.
func (b Buffer) Len() int { return b.size }

// Bytes returns the memory of a host buffer, or nil for a GPU's.
func (b Buffer) Bytes() []byte {
	if b.host == nil {
		return nil
	}
	return unsafe.Slice(b.host, b.size)
}

// Slice returns the bytes [from, to) of the buffer. For a range outside it, it returns a buffer
// of negative length, which every use refuses.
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

// Holds returns an [ErrInvalidOperand] unless the buffer has that many bytes of live memory that a
// device can use. The error calls the buffer name. Which GPU borrowed memory is on, it cannot tell.
func (b Buffer) Holds(dev Device, name string, bytes int) error {
	if dev == nil {
		return invalid("there is no stream or device for %s", name)
	}
	switch {
	case b.size < 0:
		return invalid("%s is a slice that runs outside its buffer", name)
	case bytes == 0:
		return nil
	case b.size < bytes || bytes < 0:
		return invalid("%s has %d bytes and needs %d", name, b.size, bytes)
	case b.Addr() == 0:
		return invalid("%s has a null address", name)
	case b.Addr()+uintptr(bytes) < b.Addr():
		return invalid("%s, at %#x, runs %d bytes past the last address", name, b.Addr(), b.Addr()+uintptr(bytes))
	case b.allocation != nil && b.allocation.freed.Load():
		return fmt.Errorf("%s, at %#x: %w", name, b.Addr(), ErrFreed)
	case b.allocation != nil && b.allocation.memory.device == dev:
		return nil
	}
	switch address := dev.Info().Address; {
	case address == Host && b.host == nil:
		return invalid("%s is GPU memory, but the device is the host", name)
	case address != Host && b.host != nil:
		return invalid("%s is host memory, but the device is %s", name, address)
	case b.allocation != nil && b.allocation.memory.device.Info().Address != address:
		return invalid("%s is on %s, but the device is %s", name, b.allocation.memory.device.Info().Address, address)
	}
	return nil
}
