//go:build unix

package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// tryLock tries to lock file without blocking, and reports whether it succeeded. It takes the same flock as bbolt,
// so bbolt then gets its own lock at once through the same descriptor.
func tryLock(file *os.File, mode lockMode) (bool, error) {
	how := unix.LOCK_SH
	if mode == exclusive {
		how = unix.LOCK_EX
	}
	err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}

// whileInUse calls f once, because on Unix no open file keeps another process from opening or replacing it.
func whileInUse(_ context.Context, f func() error) error { return f() }

// openToWrite opens an existing database for a writer, which must then lock it.
func openToWrite(ctx context.Context, path string) (file *os.File, closeFile func(), err error) {
	file, err = openFile(ctx, path, os.O_RDWR)
	return file, func() { _ = file.Close() }, err
}

// replaceOpenFile renames draft to path, which is open as old. The lock on old is kept throughout.
func replaceOpenFile(draft, path string, _ *os.File) error { return os.Rename(draft, path) }

// copyOwner gives the file at path the group and owner of another file, as far as this user is permitted to.
func copyOwner(path string, from fs.FileInfo) {
	if stat, ok := from.Sys().(*syscall.Stat_t); ok {
		// These are separate calls, because a user may be allowed to change the group but not the owner.
		_ = os.Chown(path, -1, int(stat.Gid))
		_ = os.Chown(path, int(stat.Uid), -1)
	}
}
