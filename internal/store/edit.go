package store

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

// Select returns a database in memory with the decisions that a function keeps.
func (c *DB) Select(keep func(cache.Decision) bool) (*DB, error) {
	var kept []record
	for _, r := range c.table.Load().records {
		if d, _, err := r.decode(); err != nil {
			return nil, about(c.path, err)
		} else if keep(d) {
			kept = append(kept, r)
		}
	}
	return newDB("", newTable(kept)), nil
}

// Map returns a database in memory with what a function makes of each decision, whose key it must keep.
// Unlike the other edits, it drops any field of a later release.
func (c *DB) Map(f func(cache.Decision) cache.Decision) (*DB, error) {
	all, err := c.All()
	if err != nil {
		return nil, err
	}
	records := make([]record, len(all))
	for i, d := range all {
		if records[i], err = encode(f(d)); err != nil {
			return nil, err
		}
	}
	return newDB("", newTable(records)), nil
}

// Merge returns a database in memory with all the decisions of others, whatever their order.
//
// Two decisions conflict only if they have the same key and families. Then it keeps the one that no budget
// cut short, or a longer one did; then the one of greater effort; then the one with fewer entrants
// excluded; then the newer; and last the one whose JSON sorts later.
func Merge(databases ...*DB) (*DB, error) {
	type rival struct {
		record
		standing standing
	}
	best := map[string]rival{}
	for _, c := range databases {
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
	return newDB("", newTable(records)), nil
}

// standing is how much a decision knows.
type standing struct {
	budget           time.Duration
	effort, excluded int
	date             time.Time
}

func standingOf(d cache.Decision) standing {
	s := standing{budget: cmp.Or(d.Method.CutShortAt, math.MaxInt64), effort: Rank(d.Method.Effort), date: d.Date}
	for _, e := range d.Entrants {
		if e.Outcome == cache.Excluded && !e.Fatal {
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
func Rewrite(ctx context.Context, path string, f func(old *DB) (*DB, error)) error {
	var refusal error // which is not the file's fault
	err := change(ctx, path, func(file *os.File, old *table) error {
		var next *DB
		if next, refusal = f(newDB(path, old)); refusal != nil || next == nil {
			return refusal
		}
		return replace(path, file, next.table.Load())
	})
	return cmp.Or(refusal, about(path, err))
}

// Rank orders efforts. A later release's comes last, so that this one does not race over its decisions.
func Rank(effort string) int {
	known := []string{"", "quick", "normal", "exhaustive"}
	return slices.Index(append(known, effort), effort)
}
