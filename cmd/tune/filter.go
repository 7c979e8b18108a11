package main

import (
	"iter"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
)

// decisionFilter reports whether a decision is selected.
type decisionFilter func(cache.Decision) bool

// anyOf returns a filter that selects what any of the filters selects. With no filters, it selects everything.
func anyOf(filters []decisionFilter) decisionFilter {
	return func(d cache.Decision) bool {
		return len(filters) == 0 || slices.ContainsFunc(filters, func(selects decisionFilter) bool { return selects(d) })
	}
}

// allOf returns a filter that selects what all of the filters select.
func allOf(filters []decisionFilter) decisionFilter {
	return func(d cache.Decision) bool {
		return !slices.ContainsFunc(filters, func(selects decisionFilter) bool { return !selects(d) })
	}
}

// shapePattern is a shape on the command line that selects decisions.
type shapePattern struct {
	shape gemm.Shape // canonical
	// sizeOnly is set for a bare MxNxK, which matches every shape of that size, whatever its types and layout.
	sizeOnly bool
}

func parseShapePattern(key string) (shapePattern, error) {
	shape, err := gemm.Parse(key)
	if err != nil {
		return shapePattern{}, usageError{err}
	}
	return shapePattern{shape: shape.Canonical(), sizeOnly: !strings.Contains(key, ":")}, nil
}

func (p shapePattern) matches(d cache.Decision) bool {
	if p.sizeOnly {
		return d.Shape.M == p.shape.M && d.Shape.N == p.shape.N && d.Shape.K == p.shape.K
	}
	return d.Shape == p.shape
}

// filter returns a new slice of the elements for which keep returns true.
func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(element T) bool { return !keep(element) })
}

// groupBy yields each key with the rows that have it, in the order in which the keys first appear.
func groupBy[T any](rows []T, keyOf func(T) string) iter.Seq2[string, []T] {
	return func(yield func(string, []T) bool) {
		var keys []string
		members := map[string][]T{}
		for _, row := range rows {
			key := keyOf(row)
			if members[key] == nil {
				keys = append(keys, key)
			}
			members[key] = append(members[key], row)
		}

		for _, key := range keys {
			if !yield(key, members[key]) {
				return
			}
		}
	}
}
