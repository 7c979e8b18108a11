package autotune

import (
	"context"
	"sync"
	"sync/atomic"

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

// calls counts the calls in progress, so that Close can wait for them. Unlike the readers of a
// sync.RWMutex they may nest, as when a caller's candidate runs a plan.
type calls struct {
	active atomic.Int64
	closed atomic.Bool
	idle   chan struct{}
}

// enter begins a call, unless drain has been called.
func (c *calls) enter() bool {
	c.active.Add(1)
	if c.closed.Load() {
		c.leave()
		return false
	}
	return true
}

func (c *calls) leave() {
	if c.active.Add(-1) == 0 && c.closed.Load() {
		select {
		case c.idle <- struct{}{}:
		default:
		}
	}
}

func (c *calls) drain() {
	c.closed.Store(true)
	for c.active.Load() > 0 {
		<-c.idle
	}
}
