package cache

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// lockWait bounds the wait for other processes, each of which holds the file for milliseconds.
var lockWait = 5 * time.Second

func view(path string, f func(*bolt.Tx) error) error {
	return withFile(path, true, func(db *bolt.DB) error { return db.View(whole(path, f)) })
}

func update(path string, f func(*bolt.Tx) error) error {
	// Opening for writing reads the free list, and may write one: first see that the file is ours.
	if err := view(path, func(tx *bolt.Tx) error { _, _, err := buckets(tx); return err }); err != nil {
		return err
	}
	return withFile(path, false, func(db *bolt.DB) error { return db.Update(whole(path, f)) })
}

// whole makes f refuse a file that has been cut short, whose missing pages bbolt would touch.
func whole(path string, f func(*bolt.Tx) error) func(*bolt.Tx) error {
	return func(tx *bolt.Tx) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if info.Size() < tx.Size() {
			return fmt.Errorf("%w: it has %d of its %d bytes", ErrCorrupt, info.Size(), tx.Size())
		}
		return f(tx)
	}
}

// withFile opens an existing database for the length of f.
func withFile(path string, readOnly bool, f func(*bolt.DB) error) (err error) {
	// bbolt would wait for ever on a FIFO, and write a new database into an empty file.
	switch info, err := os.Stat(path); {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%w: it is not a regular file", ErrForeign)
	case info.Size() == 0:
		return fmt.Errorf("%w: it is empty", ErrForeign)
	}

	// bbolt meets a damaged page with a panic, or with a fault in its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrCorrupt, cause)
		}
	}()

	db, err := bolt.Open(path, 0, &bolt.Options{
		ReadOnly: readOnly,
		Timeout:  lockWait,
		OpenFile: func(name string, flag int, mode os.FileMode) (*os.File, error) {
			return os.OpenFile(name, flag&^os.O_CREATE, mode)
		},
	})
	if err != nil {
		return classify(err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return f(db)
}

// classify says what an error of bolt.Open means.
func classify(err error) error {
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%w for over %v", ErrBusy, lockWait)
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrVersionMismatch):
		return fmt.Errorf("%w: it has no bbolt header", ErrForeign)
	case errors.As(err, new(syscall.Errno)):
		return err
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, err)
}
