//go:build unix

package store

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// tryLock takes the lock that bbolt takes, which it then gets at once through the same descriptor.
func tryLock(file *os.File, mode lockMode) (bool, error) {
	how := map[lockMode]int{shared: unix.LOCK_SH, exclusive: unix.LOCK_EX}[mode]
	err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}

// keepOwner gives a file another's group and owner, as far as this user may.
func keepOwner(path string, like fs.FileInfo) {
	if was, known := like.Sys().(*syscall.Stat_t); known {
		_, _ = os.Chown(path, -1, int(was.Gid)), os.Chown(path, int(was.Uid), -1)
	}
}
