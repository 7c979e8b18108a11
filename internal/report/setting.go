package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Setting is decisions whose times belong together: they are of one model, one variant and one version of each family.
type Setting struct {
	Device, Variant string
	Families        map[string]string
	// Newest is the date of its last race.
	Newest    time.Time
	Decisions map[gemm.Shape]cache.Decision
}

// Settings sorts decisions into settings, and keeps only those for a workload's shapes, if it has any. The ordinary variant
// comes first; then the setting with more decisions; then the newer.
func Settings(decisions []cache.Decision, items []workload.Item) (all []*Setting) {
	wanted := map[gemm.Shape]bool{}
	for _, it := range items {
		wanted[it.Shape] = true
	}
	for _, d := range decisions {
		if len(items) > 0 && !wanted[d.Shape] {
			continue
		}
		i := slices.IndexFunc(all, func(s *Setting) bool {
			return s.Device == d.Device && s.Variant == d.Variant && maps.Equal(s.Families, d.Families)
		})
		if i < 0 {
			i, all = len(all), append(all, &Setting{d.Device, d.Variant, d.Families, d.Date, map[gemm.Shape]cache.Decision{}})
		}
		if all[i].Decisions[d.Shape] = d; d.Date.After(all[i].Newest) {
			all[i].Newest = d.Date
		}
	}
	place := map[bool]int{false: 1}
	slices.SortStableFunc(all, func(a, b *Setting) int {
		return cmp.Or(place[a.Variant == ""]-place[b.Variant == ""], len(b.Decisions)-len(a.Decisions), b.Newest.Compare(a.Newest))
	})
	return all
}

// Versions returns "cublaslt=13.1.0, simt=…".
func (s *Setting) Versions() string {
	var each []string
	for _, name := range slices.Sorted(maps.Keys(s.Families)) {
		each = append(each, name+"="+s.Families[name])
	}
	return strings.Join(each, ", ")
}

func (s *Setting) String() string {
	return s.Device + ", variant " + cmp.Or(s.Variant, lookup.Ordinary) + ", " + s.Versions()
}
