package cache

import (
	"context"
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

const lockPoll = 5 * time.Millisecond

func view(ctx context.Context, path string, f func(*bolt.Tx) error) error {
	return withFile(ctx, path, true, func(db *bolt.DB) error { return db.View(whole(path, f)) })
}

func update(ctx context.Context, path string, f func(*bolt.Tx) error) error {
	// Opening for writing reads the free list, and may write one: first see that the file is ours.
	if err := view(ctx, path, func(tx *bolt.Tx) error { _, _, err := buckets(tx); return err }); err != nil {
		return err
	}
	return withFile(ctx, path, false, func(db *bolt.DB) error { return db.Update(whole(path, f)) })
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
func withFile(ctx context.Context, path string, readOnly bool, f func(*bolt.DB) error) (err error) {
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

	db, err := openLocked(ctx, path, readOnly)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return f(db)
}

// openLocked waits for the file's lock. It polls, because bbolt's own wait cannot be cancelled.
func openLocked(ctx context.Context, path string, readOnly bool) (*bolt.DB, error) {
	options := &bolt.Options{
		ReadOnly: readOnly,
		Timeout:  time.Nanosecond, // one try: zero would mean for ever
		OpenFile: func(name string, flag int, mode os.FileMode) (*os.File, error) {
			return os.OpenFile(name, flag&^os.O_CREATE, mode)
		},
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lockWait, fmt.Errorf("gave up after %v", lockWait))
	defer cancel()
	for {
		db, err := bolt.Open(path, 0, options)
		if !errors.Is(err, bolterrors.ErrTimeout) {
			return db, classify(err)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrBusy, context.Cause(ctx))
		case <-time.After(lockPoll):
		}
	}
}

// classify says what an error of bolt.Open means.
func classify(err error) error {
	switch {
	case err == nil, errors.As(err, new(syscall.Errno)):
		return err
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrVersionMismatch):
		return fmt.Errorf("%w: it has no bbolt header", ErrForeign)
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, err)
}
