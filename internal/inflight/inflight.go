// Package inflight counts the calls in progress on something, so that its Close can wait for them.
package inflight

import "sync/atomic"

// Calls may nest, unlike the readers of a sync.RWMutex, as when a caller's candidate runs a plan.
type Calls struct {
	active atomic.Int64
	closed atomic.Bool
	idle   chan struct{} // made before closed is set
}

// Enter begins a call and returns true, unless Close has been called.
func (c *Calls) Enter() bool {
	c.active.Add(1)
	if c.closed.Load() {
		c.Leave()
		return false
	}
	return true
}

// Leave ends a call.
func (c *Calls) Leave() {
	if c.active.Add(-1) == 0 && c.closed.Load() {
		select {
		case c.idle <- struct{}{}:
		default:
		}
	}
}

// Closed reports whether Close has been called.
func (c *Calls) Closed() bool { return c.closed.Load() }

// Close refuses new calls, and waits for the others. Call it once.
func (c *Calls) Close() {
	c.idle = make(chan struct{}, 1)
	c.closed.Store(true)
	for c.active.Load() > 0 {
		<-c.idle
	}
}
