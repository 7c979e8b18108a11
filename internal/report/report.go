// Package report shows what tuning found for a workload, as one HTML page that runs no script and fetches nothing.
package report

import (
	"cmp"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Report is a workload, with the decisions of one setting.
type Report struct {
	Setting *Setting
	// Others are the settings that were passed over.
	Others []*Setting
	// Sources name the workload. There are none if it is just the setting's decisions.
	Sources []string
	// Rows are the shapes that have a decision, the costliest first.
	Rows []Row
	// Missing are the shapes that have none, and need one.
	Missing []workload.Item
}

// New returns the report of a workload. With no items, that is each of the setting's shapes, once.
func New(s *Setting, items []workload.Item) *Report {
	if len(items) == 0 {
		for shape := range s.Decisions {
			items = append(items, workload.Item{Shape: shape, Count: 1})
		}
	}
	r := &Report{Setting: s}
	for _, it := range items {
		if d, decided := s.Decisions[it.Shape]; decided {
			r.Rows = append(r.Rows, rowOf(it, d))
		} else if !it.Shape.Empty() {
			r.Missing = append(r.Missing, it)
		}
	}
	slices.SortFunc(r.Rows, func(a, b Row) int {
		if order := cmp.Compare(b.cost(), a.cost()); order != 0 {
			return order
		}
		return cmp.Compare(a.Shape.String(), b.Shape.String())
	})
	return r
}

// Times are the microseconds of the default and of the winner.
type Times struct{ Before, After float64 }

// SpeedUp is zero if there is nothing to compare.
func (t Times) SpeedUp() float64 {
	if t.Before == 0 {
		return 0
	}
	return t.Before / t.After
}

// Row is a shape and its race. Its times are those of one launch, and Before is zero if no default was timed.
type Row struct {
	workload.Item
	Times
	Race cache.Decision
}

func rowOf(it workload.Item, d cache.Decision) Row {
	r := Row{it, Times{After: d.Winner().Micros}, d}
	if standard := d.Default(); standard.Timed() {
		r.Before = standard.Micros
	}
	return r
}

// Family returns the winner's.
func (r Row) Family() string { return r.Race.Winner().Family }

func (r Row) cost() float64 { return float64(r.Count) * cmp.Or(r.Before, r.After) }

// Total is the times of some shapes, each multiplied by its count. A shape with no timed default is in neither time,
// so that the two cover the same work.
type Total struct {
	Name string
	Times
	// Of its Shapes, Improved have a winner that beat the default, Untimed have no timed default, and Idle have a count of 0.
	Shapes, Improved, Untimed, Idle int
}

func totalOf(name string, rows []Row) Total {
	t := Total{Name: name, Shapes: len(rows)}
	for _, r := range rows {
		if r.Count == 0 {
			t.Idle++
		}
		if r.Before == 0 {
			t.Untimed++
			continue
		}
		if r.After < r.Before {
			t.Improved++
		}
		t.Before += float64(r.Count) * r.Before
		t.After += float64(r.Count) * r.After
	}
	return t
}

// Total returns that of the whole workload.
func (r *Report) Total() Total { return totalOf("", r.Rows) }

// Groups returns the total of each group, the costliest first, or nil if no shape is in one.
func (r *Report) Groups() []Total {
	all := r.totalsBy(func(row Row) string { return row.Group })
	if len(all) == 1 && all[0].Name == "" {
		return nil
	}
	return all
}

// Families returns the total of the shapes that each family wins, the costliest first.
func (r *Report) Families() []Total { return r.totalsBy(Row.Family) }

func (r *Report) totalsBy(nameOf func(Row) string) (all []Total) {
	members := map[string][]Row{}
	for _, row := range r.Rows {
		members[nameOf(row)] = append(members[nameOf(row)], row)
	}
	for name, rows := range members {
		all = append(all, totalOf(name, rows))
	}
	slices.SortFunc(all, func(a, b Total) int { return cmp.Or(cmp.Compare(b.Before, a.Before), cmp.Compare(a.Name, b.Name)) })
	return all
}
