// Package background keeps the shapes that wait for a race, and has them raced one at a time, the costliest first.
// It knows nothing of devices or races, which are behind [Tuner].
package background

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/workload"
)

const (
	// maxItems bounds the queue of a program whose users can make it dispatch any shape. That many races take about
	// ten minutes of an idle GPU.
	maxItems = 1024

	// A new item waits for gatherTime, so that the shapes of one request are all dispatched before any is raced.
	gatherTime = 20 * time.Millisecond
	// After a failed race, an item waits for firstDelay. Each further failure doubles the wait, up to maxDelay.
	firstDelay = 250 * time.Millisecond
	maxDelay   = 10 * time.Minute
	// The worker itself rests in the same way after failures in a row, up to maxRest.
	maxRest = 8 * time.Second
)

// Queue holds the shapes that have missed. It is safe for concurrent use.
type Queue struct {
	tuner Tuner
	// useBuckets lets the shapes of one bucket share an item, whose race then lends to them all.
	useBuckets bool
	// added wakes the worker.
	added chan struct{}

	mu    sync.Mutex
	items map[gemm.Shape]*item
}

// item is one race that is wanted.
type item struct {
	key gemm.Shape
	// shape is the shape to race. It equals, or lends to, every shape that was added under the key.
	shape gemm.Shape
	// cost is the estimated time of the GEMMs that have missed, with each dispatch counted as one run.
	cost float64
	// delay is how long the item had to wait after its latest failure, and notBefore is when it may be raced.
	delay     time.Duration
	notBefore time.Time
}

// NewQueue returns an empty queue. Nothing is raced until [Queue.Work] or [Queue.Drain] is called.
func NewQueue(tuner Tuner, useBuckets bool) *Queue {
	return &Queue{tuner: tuner, useBuckets: useBuckets, added: make(chan struct{}, 1), items: map[gemm.Shape]*item{}}
}

// Add records a miss of a canonical shape, and never waits for a race. If the queue is full, the cheapest item is
// dropped. Its shape comes back with its next miss.
func (q *Queue) Add(shape gemm.Shape) {
	key := shape
	if q.useBuckets {
		key = lookup.BucketEnd(shape)
	}
	cost := workload.EstimatedCost(shape)

	q.mu.Lock()
	defer q.mu.Unlock()
	if it := q.items[key]; it != nil {
		it.cost += cost
		if it.shape != shape {
			it.shape = lookup.CommonLender(it.shape, shape)
		}
		return
	}

	// The new item is never the one to go, or a cheap shape that misses often could never add up its cost.
	if len(q.items) == maxItems {
		cheapest := slices.MinFunc(slices.Collect(maps.Values(q.items)), byCost)
		delete(q.items, cheapest.key)
	}
	q.items[key] = &item{key: key, shape: shape, cost: cost, notBefore: time.Now().Add(gatherTime)}
	select {
	case q.added <- struct{}{}:
	default:
	}
}

func byCost(a, b *item) int { return cmp.Compare(a.cost, b.cost) }

// Len returns the number of items, including one that is being raced.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// goesBefore reports whether a is raced before b. The costlier goes first, unless it has failed more often.
func goesBefore(a, b *item) bool { return cmp.Or(cmp.Compare(a.delay, b.delay), byCost(b, a)) < 0 }

// next returns a copy of the first item to race, among those that pass a test.
func (q *Queue) next(test func(*item) bool) (_ item, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var best *item
	for _, it := range q.items {
		if test(it) && (best == nil || goesBefore(it, best)) {
			best = it
		}
	}
	if best == nil {
		return item{}, false
	}
	return *best, true
}

// earliest returns the first time at which some item may be raced.
func (q *Queue) earliest() (notBefore time.Time, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range q.items {
		if !found || it.notBefore.Before(notBefore) {
			notBefore = it.notBefore
			found = true
		}
	}
	return notBefore, found
}

// finish records how the race of a copy of an item ended. An item that has been widened since needs another race.
func (q *Queue) finish(raced item, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch it := q.items[raced.key]; {
	case it == nil:
	case err != nil:
		it.delay = doubled(it.delay, maxDelay)
		it.notBefore = time.Now().Add(it.delay)
	case it.shape == raced.shape:
		delete(q.items, it.key)
	}
}
