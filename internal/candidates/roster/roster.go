// Package roster is what the engine knows of this module's families beyond their contract, so that
// none is a special case there. It needs no device.
package roster

import (
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/realign"
)

// family is one row of the roster.
type family struct {
	name string
	// travels says that a candidate is right on any shape that it accepts.
	travels bool
	// A family that wraps others' candidates has inner, to tell which from a name, and alike, to tell
	// whether two names wrap one family in the same way.
	inner func(name string) (family, candidate string)
	alike func(name, other string) bool
}

var families = []family{
	{name: "cublaslt"}, // it accepts configurations that are wrong, and one shape's winner is often slow on the next
	{name: "cutlass", travels: true},
	{name: "skinny", travels: true},
	{name: "realign", travels: true, inner: realign.Inner, alike: realign.Alike},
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

// Inner returns the candidate that an entrant wraps, if it wraps one.
func Inner(e cache.Entrant) (inner cache.Entrant, wraps bool) {
	if f := find(e.Family); f.inner != nil {
		inner.Family, inner.Name = f.inner(e.Name)
		return inner, true
	}
	return inner, false
}

// Travels reports whether an entrant is known to be right on any shape that it accepts.
func Travels(e cache.Entrant) bool {
	inner, wraps := Inner(e)
	return find(e.Family).travels && (!wraps || find(inner.Family).travels)
}

// Alike reports whether two entrants wrap candidates of one family in the same way.
func Alike(a, b cache.Entrant) bool {
	f := find(a.Family)
	return a.Family == b.Family && f.alike != nil && f.alike(a.Name, b.Name)
}
