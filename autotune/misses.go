package autotune

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// maxMissedShapes bounds the memory of a program that is given any shape that its users like.
const maxMissedShapes = 1 << 16

// Miss is a shape, and how many of its dispatches missed.
type Miss struct {
	Shape gemm.Shape
	Count int
}

// Misses returns the shapes whose dispatches raced, returned [ErrMiss], or got a plan with no fresh and
// stored decision behind it. The most missed is first. Only the first 65,536 shapes are kept.
func (e *Engine) Misses() []Miss {
	e.misses.mu.Lock()
	var all []Miss
	for shape, t := range e.misses.tallies {
		all = append(all, Miss{shape, t.count})
	}
	e.misses.mu.Unlock()
	slices.SortFunc(all, func(a, b Miss) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Shape.String(), b.Shape.String())) })
	return all
}

type missLog struct {
	file  string // or "" for none
	total atomic.Int64
	warn  sync.Once

	mu      sync.Mutex
	tallies map[gemm.Shape]tally
}

type tally struct{ count, written int }

// miss writes a shape down the first time, since its program may never close the engine.
func (e *Engine) miss(shape gemm.Shape) {
	if l := &e.misses; l.add(shape) {
		if err := l.write(shape); err != nil {
			l.warn.Do(func() { e.options.Logger.Warn().Err(err).Msg("misses cannot be recorded") })
		}
	}
}

func (l *missLog) add(shape gemm.Shape) (isNew bool) {
	l.total.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	t, known := l.tallies[shape]
	if !known && len(l.tallies) == maxMissedShapes {
		return false
	}
	t.count++
	l.tallies[shape] = t
	return !known
}

// write appends the counts of some shapes that the file lacks.
func (l *missLog) write(shapes ...gemm.Shape) error {
	if l.file == "" {
		return nil
	}
	var items []workload.Item
	l.mu.Lock()
	for _, shape := range shapes {
		if t := l.tallies[shape]; t.count > t.written {
			items, l.tallies[shape] = append(items, workload.Item{Shape: shape, Count: t.count - t.written}), tally{t.count, t.count}
		}
	}
	l.mu.Unlock()
	err := workload.Append(l.file, items)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, it := range items {
			l.tallies[it.Shape] = tally{l.tallies[it.Shape].count, l.tallies[it.Shape].written - it.Count}
		}
	}
	return err
}

func (e *Engine) flushMisses() error {
	var shapes []gemm.Shape
	for _, m := range e.Misses() {
		shapes = append(shapes, m.Shape)
	}
	return e.misses.write(shapes...)
}
