//go:build !windows

package hostmem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapPages asks the system for zeroed memory.
func mapPages(bytes int) (start unsafe.Pointer, unmap func(), err error) {
	data, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, nil, err
	}
	unmap = func() { _ = unix.Munmap(data) } // It fails only for memory that is not mapped.
	return unsafe.Pointer(&data[0]), unmap, nil
}
