// Package inflight counts the calls in progress on an object, so that the object's Close method can wait for
// them to return.
package inflight

import "sync/atomic"

// Calls is a count of the calls in progress. The zero value is ready to use.
//
// Unlike the read locks of a [sync.RWMutex], calls may nest, as they do when a caller's candidate runs a plan.
type Calls struct {
	active atomic.Int64
	closed atomic.Bool
	idle   chan struct{} // wakes Close; it is created before closed is set
}

// Enter begins a call and returns true, after which the caller must call Leave. If Close has been called,
// Enter returns false.
func (c *Calls) Enter() bool {
	c.active.Add(1)
	if c.closed.Load() {
		c.Leave()
		return false
	}
	return true
}

// Leave ends a call that Enter began.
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

// Close makes later calls to Enter fail, and waits for the calls in progress to end. Call Close only once.
func (c *Calls) Close() {
	c.idle = make(chan struct{}, 1)
	c.closed.Store(true)
	for c.active.Load() > 0 {
		<-c.idle
	}
}
