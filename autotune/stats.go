package autotune

import (
	"errors"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gemmtune/gemmtune/gemm"
)

// Stats counts what an engine has done since it opened.
type Stats struct {
	// Hits are the dispatches that a fresh decision served with no race, whether their own or a borrowed one.
	// Misses are the others: see [Engine.Misses].
	Hits, Misses int64
	// Races is how many races the engine has run, and RaceTime how long they took in all.
	Races    int64
	RaceTime time.Duration
}

// Stats returns the engine's counters.
func (e *Engine) Stats() Stats {
	races, raceTime := e.tuner.Stats()
	return Stats{Hits: e.hits.sum(), Misses: e.misses.total.Load(), Races: races, RaceTime: raceTime}
}

// count records a dispatch as a hit or a miss. One that failed for a reason other than a miss counts as neither.
func (e *Engine) count(shape gemm.Shape, p *Plan, raced bool, err error) {
	switch {
	case err == nil && !raced && !p.provisional:
		e.hits.add()
	case err == nil || raced || errors.Is(err, ErrMiss):
		e.misses.add(shape)
	}
}

// counter is spread over cache lines, so that goroutines which count at once do not contend for one line.
type counter [1 << counterBits]struct {
	n atomic.Int64
	_ [120]byte
}

const counterBits = 6

// add picks a line by hashing the address of the goroutine's stack, which is the cheapest way to tell goroutines apart.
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
