package store

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

// lockMode selects a reader's or a writer's file lock.
type lockMode bool

const (
	shared    lockMode = false
	exclusive lockMode = true
)

// lockTimeout limits the wait for other processes, each of which normally holds the lock for milliseconds.
// It is a variable so that tests can change it.
var lockTimeout = 5 * time.Second

// maxPollInterval is the upper bound of the random pause between attempts to take a lock.
const maxPollInterval = 5 * time.Millisecond

// withLockTimeout returns a context that also ends after lockTimeout.
func withLockTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, lockTimeout, fmt.Errorf("gave up after %v", lockTimeout))
}

// lock locks file until the file is closed. It returns a [cache.ErrBusy] if ctx ends first. It polls, because a
// blocking lock call cannot be cancelled.
func lock(ctx context.Context, file *os.File, mode lockMode) error {
	return poll(ctx, func() (bool, error) {
		locked, err := tryLock(file, mode)
		if err != nil {
			return false, fmt.Errorf("locking the file: %w", err)
		}
		return locked, nil
	})
}

// poll calls try until it is done or fails. It returns a [cache.ErrBusy] if ctx ends first.
func poll(ctx context.Context, try func() (done bool, err error)) error {
	for {
		if done, err := try(); done || err != nil {
			return err
		}

		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", cache.ErrBusy, context.Cause(ctx))
		case <-time.After(rand.N(maxPollInterval)):
		}
	}
}
