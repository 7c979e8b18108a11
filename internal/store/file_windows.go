package store

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// tryLock tries to lock file without blocking, and reports whether it succeeded.
//
// It locks a single byte far past the end of the data, because a Windows lock blocks reads of the locked range.
// The byte differs from the byte that bbolt locks, because Windows locks do not nest.
func tryLock(file *os.File, mode lockMode) (bool, error) {
	flags := uint32(windows.LOCKFILE_FAIL_IMMEDIATELY)
	if mode == exclusive {
		flags |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	position := &windows.Overlapped{OffsetHigh: 1 << 30}
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, position)
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

// copyOwner does nothing, because on Windows a file inherits its permissions from its folder.
func copyOwner(string, fs.FileInfo) {}
