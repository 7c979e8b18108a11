// Package roster is what the engine knows of this module's families beyond their contract, so that
// none is a special case there. It needs no device.
package roster

import (
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
)

// family is one row of the roster.
type family struct {
	name string
	// travels says that a candidate is right on any shape that it accepts.
	travels bool
	// wraps says that it runs other families' candidates, and names its own by [Wrap].
	wraps bool
}

var families = []family{
	{name: "cublaslt"}, // it accepts configurations that are wrong, and one shape's winner is often slow on the next
	{name: "cutlass", travels: true},
	{name: "skinny", travels: true},
	{name: "realign", travels: true, wraps: true},
	{name: "simt", travels: true},
	{name: "cpu", travels: true},
}

func find(name string) family {
	if i := slices.IndexFunc(families, func(f family) bool { return f.name == name }); i >= 0 {
		return families[i]
	}
	return family{}
}

// Names returns the families, whether or not an engine has them.
func Names() (names []string) {
	for _, f := range families {
		names = append(names, f.name)
	}
	return names
}

// Has reports whether a family is this module's, and not a caller's.
func Has(family string) bool { return find(family).name != "" }

// Wrap names a candidate that runs another's kernel in some way. Any detail of the way follows an underscore.
func Wrap(way, family, candidate string) string { return way + "+" + family + ":" + candidate }

// Unwrap returns the family and the candidate that [Wrap] was given.
func Unwrap(name string) (family, candidate string) {
	_, wrapped, _ := strings.Cut(name, "+")
	family, candidate, _ = strings.Cut(wrapped, ":")
	return family, candidate
}

// Inner returns the candidate that an entrant wraps, if it wraps one.
func Inner(e cache.Entrant) (inner cache.Entrant, wraps bool) {
	if wraps = find(e.Family).wraps; wraps {
		inner.Family, inner.Name = Unwrap(e.Name)
	}
	return inner, wraps
}

// Travels reports whether an entrant is known to be right on any shape that it accepts.
func Travels(e cache.Entrant) bool {
	inner, wraps := Inner(e)
	return find(e.Family).travels && (!wraps || find(inner.Family).travels)
}

// Alike reports whether two entrants wrap candidates of one family in the same way.
func Alike(a, b cache.Entrant) bool {
	recipe := func(name string) string {
		family, _ := Unwrap(name)
		return name[:max(strings.IndexAny(name, "_+"), 0)] + "+" + family
	}
	return a.Family == b.Family && find(a.Family).wraps && recipe(a.Name) == recipe(b.Name)
}
