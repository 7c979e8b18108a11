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
	err = os.WriteFile(path, image, 0)
	if err == nil {
		handle, err = open(path)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("loading %s: %w", name, err)
	}

	// The descriptor must stay open. The loader identifies libraries by path, so if a later image reused the
	// descriptor's number, the loader would return this library for it.
	return &Library{Name: name, handle: handle}, nil
}
