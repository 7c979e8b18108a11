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

// Setting is a set of decisions whose times can be compared and added, because their races ran on the same model of
// GPU, under the same variant, and with the same version of each family that supports their shapes.
type Setting struct {
	Device, Variant string
	// Families maps each family's name to its version.
	Families map[string]string
	// Newest is the date of the setting's most recent race.
	Newest    time.Time
	Decisions map[gemm.Shape]cache.Decision
}

// Settings groups decisions by their setting. If there are items, it keeps only the decisions for their shapes.
// The result is in order of preference: the ordinary variant first, then the most decisions, and then the newest.
func Settings(decisions []cache.Decision, items []workload.Item) []*Setting {
	wanted := map[gemm.Shape]bool{}
	for _, item := range items {
		wanted[item.Shape] = true
	}

	var settings []*Setting
	for _, d := range decisions {
		if len(items) > 0 && !wanted[d.Shape] {
			continue
		}
		i := slices.IndexFunc(settings, func(s *Setting) bool { return s.matches(d) })
		if i < 0 {
			i = len(settings)
			settings = append(settings, newSetting(d))
		}
		settings[i].add(d)
	}

	for _, s := range settings {
		s.fillFrom(settings)
	}
	slices.SortStableFunc(settings, byPreference)
	return settings
}

// newSetting returns an empty setting that matches a decision.
func newSetting(d cache.Decision) *Setting {
	return &Setting{
		Device:    d.Device,
		Variant:   d.Variant,
		Families:  d.Families,
		Newest:    d.Date,
		Decisions: map[gemm.Shape]cache.Decision{},
	}
}

// matches reports whether a decision belongs in the setting.
func (s *Setting) matches(d cache.Decision) bool {
	return s.Device == d.Device && s.Variant == d.Variant && maps.Equal(s.Families, d.Families)
}

// add puts a decision in the setting. It replaces any decision that the setting has for the same shape.
func (s *Setting) add(d cache.Decision) {
	s.Decisions[d.Shape] = d
	if d.Date.After(s.Newest) {
		s.Newest = d.Date
	}
}

// fillFrom adds other settings' decisions for the shapes that the setting lacks, if the difference in versions does
// not concern those shapes. An upgrade leaves such decisions fresh, so they are never raced under the new versions.
func (s *Setting) fillFrom(others []*Setting) {
	for _, other := range others {
		if other.Device != s.Device || other.Variant != s.Variant {
			continue
		}
		for shape, d := range other.Decisions {
			if _, has := s.Decisions[shape]; !has && lookup.MatchesVersions(d, s.Families) {
				s.Decisions[shape] = d
			}
		}
	}
}

// LeftOut returns the settings without the decisions that one of them shows. It omits a setting that has no others.
func LeftOut(settings []*Setting, shown *Setting) []*Setting {
	var all []*Setting
	for _, s := range settings {
		rest := *s
		rest.Decisions = maps.Clone(s.Decisions)
		maps.DeleteFunc(rest.Decisions, func(shape gemm.Shape, d cache.Decision) bool {
			onPage, has := shown.Decisions[shape]
			return has && onPage.Key == d.Key && maps.Equal(onPage.Families, d.Families)
		})
		if len(rest.Decisions) > 0 {
			all = append(all, &rest)
		}
	}
	return all
}

// byPreference compares two settings for the order that [Settings] describes. The ordinary variant is stored as "".
func byPreference(a, b *Setting) int {
	switch {
	case a.Variant == "" && b.Variant != "":
		return -1
	case a.Variant != "" && b.Variant == "":
		return 1
	}
	return cmp.Or(len(b.Decisions)-len(a.Decisions), b.Newest.Compare(a.Newest))
}

// Versions lists the families and their versions in order of name, as in "cublaslt=13.1.0, simt=…".
func (s *Setting) Versions() string {
	var versions []string
	for _, name := range slices.Sorted(maps.Keys(s.Families)) {
		versions = append(versions, name+"="+s.Families[name])
	}
	return strings.Join(versions, ", ")
}

// String describes the setting by its GPU, its variant and its families' versions.
func (s *Setting) String() string {
	return s.Device + ", variant " + cmp.Or(s.Variant, lookup.Ordinary) + ", " + s.Versions()
}
