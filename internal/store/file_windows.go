package store

import (
	"context"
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

// whileInUse calls f again while it fails because another process has the file open, for up to lockTimeout.
// Windows also reports that as a denial of access, so a real denial is returned only after the wait.
func whileInUse(ctx context.Context, f func() error) error {
	ctx, cancel := withLockTimeout(ctx)
	defer cancel()

	var err error
	gaveUp := poll(ctx, func() (bool, error) {
		err = f()
		return !errors.Is(err, windows.ERROR_SHARING_VIOLATION) && !errors.Is(err, windows.ERROR_ACCESS_DENIED), nil
	})
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		return gaveUp
	}
	return err
}

// openToWrite opens an existing database for a writer, which must then lock it.
//
// Windows cannot rename over an open file, so a writer gives up the database's own lock before it replaces the file.
// Writers therefore also take turns at holding a second file open, which the system deletes when it is closed.
func openToWrite(ctx context.Context, path string) (file *os.File, closeFile func(), err error) {
	if _, err := os.Stat(path); err != nil {
		return nil, nil, err
	}
	turnPath := linkTarget(path) + ".lock"
	name, err := windows.UTF16PtrFromString(turnPath)
	if err != nil {
		return nil, nil, err
	}

	var turn windows.Handle
	err = whileInUse(ctx, func() (err error) {
		const notShared = 0
		turn, err = windows.CreateFile(name, windows.GENERIC_WRITE, notShared, nil, windows.OPEN_ALWAYS,
			windows.FILE_FLAG_DELETE_ON_CLOSE, 0)
		return err
	})
	if err != nil {
		return nil, nil, &fs.PathError{Op: "open", Path: turnPath, Err: err}
	}

	if file, err = openFile(ctx, path, os.O_RDWR); err != nil {
		_ = windows.CloseHandle(turn)
		return nil, nil, err
	}
	return file, func() { _, _ = file.Close(), windows.CloseHandle(turn) }, nil
}

// replaceOpenFile closes old, and renames draft to its path once no reader has it open.
func replaceOpenFile(draft, path string, old *os.File) error {
	_ = old.Close()
	return whileInUse(context.Background(), func() error { return os.Rename(draft, path) })
}

// copyOwner does nothing, because on Windows a file inherits its permissions from its folder.
func copyOwner(string, fs.FileInfo) {}
