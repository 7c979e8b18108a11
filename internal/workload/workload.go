// Package workload holds lists of shapes, and writes them as CSV. Its package input reads them.
package workload

import (
	"fmt"
	"math"

	"github.com/gemmtune/gemmtune/gemm"
)

const (
	// MaxShapes is the most distinct shapes in a workload. Tuning so many takes a working day.
	MaxShapes = 1 << 16
	// MaxSize is the largest M, N, K or batch in a workload.
	MaxSize = math.MaxInt32
)

// Item is one row of a workload.
type Item struct {
	Name, Group string
	Shape       gemm.Shape // valid and canonical
	Count       int        // how often the workload runs it
}

// Set is a workload that holds each shape once. Its zero value is empty.
type Set struct {
	items []Item
	place map[gemm.Shape]int
}

// Add puts items in the set, with their shapes made canonical. A repeat only adds to the count of the first.
// It fails at a shape that is invalid or beyond the limits.
func (s *Set) Add(items ...Item) error {
	if s.place == nil {
		s.place = map[gemm.Shape]int{}
	}
	for _, it := range items {
		if size := max(it.Shape.M, it.Shape.N, it.Shape.K, it.Shape.Batch); size > MaxSize {
			return fmt.Errorf("the size %d is over the limit of %d", size, MaxSize)
		}
		if err := it.Shape.Validate(); err != nil {
			return err
		}
		it.Shape = it.Shape.Canonical()
		switch i, repeated := s.place[it.Shape]; {
		case repeated:
			s.items[i].Count += min(it.Count, math.MaxInt-s.items[i].Count)
		case len(s.items) == MaxShapes:
			return fmt.Errorf("the workload is over the limit of %d distinct shapes", MaxShapes)
		default:
			s.place[it.Shape], s.items = len(s.items), append(s.items, it)
		}
	}
	return nil
}

// Items returns the items in the order in which they were first added.
func (s *Set) Items() []Item { return s.items }
