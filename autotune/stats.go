package autotune

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// Stats counts what an engine has done since it opened.
type Stats struct {
	// Hits are the dispatches that a fresh decision served with no race, a borrowed one included.
	// Misses are the others: see [Engine.Misses].
	Hits, Misses int64
	// Races is how many were run, and RaceTime how long they took in all.
	Races    int64
	RaceTime time.Duration
}

// Stats returns the engine's counters.
func (e *Engine) Stats() Stats {
	return Stats{e.hits.sum(), e.misses.total.Load(), e.races.Load(), time.Duration(e.raceTime.Load())}
}

// counter is spread over cache lines, so that goroutines which count at once do not pass one back and forth.
type counter [1 << counterBits]struct {
	n atomic.Int64
	_ [120]byte
}

const counterBits = 6

// add picks a line by the goroutine's stack, which is the cheapest thing that tells it from others.
func (c *counter) add() {
	const smallestStack, goldenRatio = 2 << 10, 0x9E3779B97F4A7C15
	var local byte
	stack := uint64(uintptr(unsafe.Pointer(&local))) / smallestStack
	c[stack*goldenRatio>>(64-counterBits)].n.Add(1)
}

func (c *counter) sum() (n int64) {
	for i := range c {
		n += c[i].n.Load()
	}
	return n
}
