package dl

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// OpenImage loads a library from memory, so it needs no writable or executable directory.
func OpenImage(name string, image []byte) (*Library, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	path := fmt.Sprintf("/proc/self/fd/%d", fd)
	var handle uintptr
	if err = os.WriteFile(path, image, 0); err == nil {
		handle, err = open(path)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("loading %s: %w", name, err)
	}
	// The descriptor stays open. The loader knows libraries by path, and would answer a later image
	// that reused the number with this one.
	return &Library{name, handle}, nil
}
