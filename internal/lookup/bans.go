package lookup

import (
	"slices"

	"github.com/gemmtune/gemmtune/cache"
)

// isBan reports whether an entrant's record forbids it to run, because it gave a wrong result, or faulted or
// hung the device.
func isBan(record cache.Entrant) bool { return record.Outcome == cache.Wrong || record.Fatal }

// Ban returns the record by which a decision forbids a candidate to run, if it has one.
func Ban(d cache.Decision, candidate cache.Entrant) (record cache.Entrant, banned bool) {
	for _, record := range d.Entrants {
		if isBan(record) && record.FullName() == candidate.FullName() {
			return record, true
		}
	}
	return cache.Entrant{}, false
}

// CopyBans writes into a decision the bans of a later race of its shape, if they are still valid.
func (r Requirements) CopyBans(into *cache.Decision, later cache.Decision) {
	for _, record := range later.Entrants {
		if !isBan(record) || !r.Valid(later, record) {
			continue
		}
		i := slices.IndexFunc(into.Entrants, func(e cache.Entrant) bool { return e.FullName() == record.FullName() })
		if i >= 0 {
			into.Entrants[i] = record
		} else {
			into.Entrants = append(into.Entrants, record)
		}
	}
}

// ShareBans gives each of a shape's decisions the bans of the newer ones. A shape has several decisions if
// different families raced it, or if it is in several databases.
func (r Requirements) ShareBans(decisions []Found) {
	for i := range decisions {
		for _, other := range decisions {
			if other.Date.After(decisions[i].Date) {
				r.CopyBans(&decisions[i].Decision, other.Decision)
			}
		}
	}
}
