package device

import "unsafe"

// Buffer is a range of a device's memory. It is a plain value that owns nothing.
// The zero Buffer is empty.
type Buffer struct {
	gpu  uintptr
	host *byte
	size int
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

// Slice returns the bytes [from, to) of the buffer. For a range outside it, it returns the empty
// buffer, which any use that needs memory then refuses.
func (b Buffer) Slice(from, to int) Buffer {
	switch {
	case from < 0 || from >= to || to > b.size:
		return Buffer{}
	case b.host != nil:
		return BorrowHost(b.Bytes()[from:to])
	}
	return Borrow(b.gpu+uintptr(from), to-from)
}

// Holds returns an [ErrInvalidOperand] unless the buffer has that many bytes in the kind of memory
// that dev uses. The error calls the buffer name.
func (b Buffer) Holds(dev Device, name string, bytes int) error {
	switch onHost := dev.Info().Address == Host; {
	case bytes == 0:
		return nil
	case b.size < bytes:
		return invalid("%s has %d bytes and needs %d", name, b.size, bytes)
	case b.Addr() == 0:
		return invalid("%s has a null address", name)
	case onHost && b.host == nil:
		return invalid("%s is GPU memory, but the device is the host", name)
	case !onHost && b.host != nil:
		return invalid("%s is host memory, but the device is %s", name, dev.Info().Address)
	}
	return nil
}
