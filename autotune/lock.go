package autotune

import (
	"context"
	"sync"

	"github.com/gemmtune/gemmtune/device"
)

// lock is a mutex whose waiters can be cancelled.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l lock) release() { <-l }

// turns holds a lock for each device's address. It is the process's, because two engines' races
// would disturb each other just as one engine's would.
var turns sync.Map

func turnOf(dev device.Device) lock {
	turn, _ := turns.LoadOrStore(dev.Info().Address, newLock())
	return turn.(lock)
}
