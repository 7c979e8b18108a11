package hostmem

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// mapPages asks the system for zeroed memory.
func mapPages(bytes int) (start unsafe.Pointer, unmap func(), err error) {
	address, err := windows.VirtualAlloc(0, uintptr(bytes), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, nil, err
	}
	unmap = func() { _ = windows.VirtualFree(address, 0, windows.MEM_RELEASE) } // It fails only for memory that is not mapped.
	return unsafe.Add(nil, address), unmap, nil
}
