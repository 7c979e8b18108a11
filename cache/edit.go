package cache

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"time"
)

// Select returns a cache in memory with the decisions that a function keeps.
func (c *Cache) Select(keep func(Decision) bool) (*Cache, error) {
	var kept []record
	for _, r := range c.table.Load().records {
		if d, _, err := r.decode(); err != nil {
			return nil, about(c.path, err)
		} else if keep(d) {
			kept = append(kept, r)
		}
	}
	return newCache("", newTable(kept)), nil
}

// Merge returns a cache in memory with all the decisions of others, whatever their order.
//
// Two decisions conflict only if they have the same key and families. Then it keeps the one that no budget
// cut short, or a longer one did; then the one of greater effort; then the one with fewer entrants
// excluded; then the newer; and last the one whose JSON sorts later.
func Merge(caches ...*Cache) (*Cache, error) {
	type rival struct {
		record
		standing standing
	}
	best := map[string]rival{}
	for _, c := range caches {
		for _, r := range c.table.Load().records {
			d, _, err := r.decode()
			if err != nil {
				return nil, about(c.path, err)
			}
			next := rival{r, standingOf(d)}
			if held, taken := best[r.id]; !taken || cmp.Or(next.standing.compare(held.standing), compareText(r, held.record)) > 0 {
				best[r.id] = next
			}
		}
	}
	var records []record
	for _, id := range slices.Sorted(maps.Keys(best)) {
		records = append(records, best[id].record)
	}
	return newCache("", newTable(records)), nil
}

// standing is how much a decision knows.
type standing struct {
	budget           time.Duration
	effort, excluded int
	date             time.Time
}

func standingOf(d Decision) standing {
	s := standing{budget: cmp.Or(d.Method.CutShortAt, math.MaxInt64), effort: d.Method.Rank(), date: d.Date}
	for _, e := range d.Entrants {
		if e.Outcome == Excluded {
			s.excluded++
		}
	}
	return s
}

func (s standing) compare(other standing) int {
	return cmp.Or(cmp.Compare(s.budget, other.budget), s.effort-other.effort, other.excluded-s.excluded, s.date.Compare(other.date))
}

// compareText orders two records that have been decoded before.
func compareText(a, b record) int {
	_, first, _ := a.decode()
	_, second, _ := b.decode()
	return cmp.Or(bytes.Compare(first, second), bytes.Compare(a.data, b.data))
}

// Rewrite replaces a database, atomically and compactly, with what a function makes of it. One that does not
// exist starts empty, and is created as for [New]. Other writers wait, and then write to the new file.
// The function may be called more than once, and may return nil to change nothing.
func Rewrite(ctx context.Context, path string, f func(old *Cache) (*Cache, error)) error {
	var refusal error // which is not the file's fault
	err := change(ctx, path, func(file *os.File, old *table) error {
		var next *Cache
		if next, refusal = f(newCache(path, old)); refusal != nil || next == nil {
			return refusal
		}
		return replace(path, file, next.table.Load())
	})
	return cmp.Or(refusal, about(path, err))
}
