package store

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// tryLock takes a byte far past the data, and not bbolt's, since Windows's locks bar reads and do not nest.
func tryLock(file *os.File, mode lockMode) (bool, error) {
	how := map[lockMode]uint32{exclusive: windows.LOCKFILE_EXCLUSIVE_LOCK}[mode]
	err := windows.LockFileEx(windows.Handle(file.Fd()), how|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &windows.Overlapped{OffsetHigh: 1 << 30})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

// keepOwner does nothing, since a file takes its rights from its folder.
func keepOwner(string, fs.FileInfo) {}
