package store

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

type lockMode bool

const shared, exclusive lockMode = false, true

// lockWait bounds the wait for other processes, each of which holds the file for milliseconds.
var lockWait = 5 * time.Second

const lockPoll = 5 * time.Millisecond

func patience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, lockWait, fmt.Errorf("gave up after %v", lockWait))
}

// lock holds a file until it is closed. It polls, because the system's wait cannot be cancelled.
func lock(ctx context.Context, file *os.File, mode lockMode) error {
	for {
		if locked, err := tryLock(file, mode); err != nil {
			return fmt.Errorf("locking it: %w", err)
		} else if locked {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", cache.ErrBusy, context.Cause(ctx))
		case <-time.After(rand.N(lockPoll)):
		}
	}
}
