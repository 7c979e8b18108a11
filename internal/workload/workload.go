// Package workload holds lists of shapes, and writes them as CSV. The subpackage input reads them from files.
package workload

import (
	"fmt"
	"math"

	"github.com/gemmtune/gemmtune/gemm"
)

const (
	// MaxShapes is the largest number of distinct shapes in a workload. Tuning that many takes a working day.
	MaxShapes = 1 << 16
	// MaxSize is the largest M, N, K or batch in a workload.
	MaxSize = math.MaxInt32
)

// Item is a shape in a workload, with its labels and its count.
type Item struct {
	Name, Group string
	Shape       gemm.Shape // valid and canonical
	Count       int        // how many times the workload runs the shape
}

// Set is a workload that holds each shape once. Its zero value is empty.
type Set struct {
	items   []Item
	indexOf map[gemm.Shape]int // the index in items of each shape
}

// Add puts items in the set, with their shapes made canonical. If a shape is already there, its item keeps its name
// and group, and the counts are added. Add stops with an error at the first shape that is invalid or over a limit.
func (s *Set) Add(items ...Item) error {
	for _, item := range items {
		if err := s.add(item); err != nil {
			return err
		}
	}
	return nil
}

func (s *Set) add(item Item) error {
	if size := max(item.Shape.M, item.Shape.N, item.Shape.K, item.Shape.Batch); size > MaxSize {
		return fmt.Errorf("the size %d is over the limit of %d", size, MaxSize)
	}
	if err := item.Shape.Validate(); err != nil {
		return err
	}
	item.Shape = item.Shape.Canonical()

	if i, found := s.indexOf[item.Shape]; found {
		s.items[i].Count += min(item.Count, math.MaxInt-s.items[i].Count) // the sum saturates instead of overflowing
		return nil
	}

	if len(s.items) == MaxShapes {
		return fmt.Errorf("the workload is over the limit of %d distinct shapes", MaxShapes)
	}
	if s.indexOf == nil {
		s.indexOf = map[gemm.Shape]int{}
	}
	s.indexOf[item.Shape] = len(s.items)
	s.items = append(s.items, item)
	return nil
}

// Items returns the items in the order in which they were first added.
func (s *Set) Items() []Item { return s.items }
