package cache

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// Near returns the keys in memory that differ from one only in their shapes, and by no more than that
// [gemm.Shape.Distance]. The nearest is first.
func (c *Cache) Near(k Key, distance float64) (near []Key) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for key := range c.records {
		rest, sameDevice := strings.CutPrefix(key, k.Device+"|")
		text, sameVariant := strings.CutSuffix(rest, "|"+k.Variant)
		if !sameDevice || !sameVariant {
			continue
		}
		if shape, err := gemm.Parse(text); err == nil && k.Shape.Distance(shape) <= distance {
			near = append(near, Key{k.Device, shape.Canonical(), k.Variant})
		}
	}
	slices.SortFunc(near, func(a, b Key) int {
		return cmp.Or(cmp.Compare(k.Shape.Distance(a.Shape), k.Shape.Distance(b.Shape)), cmp.Compare(a.encode(), b.encode()))
	})
	return near
}
