package registry

import (
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

// traitsOf asks an entrant's family about it. A family that is not built in is a caller's.
func traitsOf(e cache.Entrant) family.Traits {
	switch spec := builtIn(e.Family); {
	case spec == nil:
		return callerTraits(e.Name)
	case spec.Traits == nil:
		return family.Traits{}
	default:
		return spec.Traits(e.Name)
	}
}

// Inner returns the candidate that an entrant wraps, if it wraps one.
func Inner(e cache.Entrant) (inner cache.Entrant, wraps bool) {
	if spec := builtIn(e.Family); spec == nil || spec.InnerShapes == nil {
		return cache.Entrant{}, false // the family never wraps, so the name need not be parsed
	}
	traits := traitsOf(e)
	return cache.Entrant{Family: traits.InnerFamily, Name: traits.InnerName}, traits.Wrapping != ""
}

// Families returns an entrant's family, and then those of the candidates that it wraps, from the outside in.
func Families(e cache.Entrant) []string {
	if inner, wraps := Inner(e); wraps {
		return append([]string{e.Family}, Families(inner)...)
	}
	return []string{e.Family}
}

// Order returns an entrant's order of summation, or "" if it is not known. See [family.Traits.Order].
func Order(e cache.Entrant) string {
	inner, wraps := Inner(e)
	if !wraps {
		return traitsOf(e).Order
	}
	innerOrder := Order(inner)
	if innerOrder == "" {
		return ""
	}
	return traitsOf(e).Order + innerOrder
}

// UsesPDL reports whether an entrant, or the candidate that it wraps, uses programmatic dependent launch.
func UsesPDL(e cache.Entrant) bool {
	if inner, wraps := Inner(e); wraps {
		return UsesPDL(inner)
	}
	return traitsOf(e).PDL
}

// WithoutPDL returns the candidate that launches an entrant's kernel without PDL, if the entrant uses PDL.
// Its name lacks [candidates.OverlapSuffix]. A built-in family always has that candidate, with the same parameters.
func WithoutPDL(e cache.Entrant) (twin cache.Entrant, usesPDL bool) {
	if !UsesPDL(e) {
		return cache.Entrant{}, false
	}
	return cache.Entrant{Family: e.Family, Name: strings.TrimSuffix(e.Name, candidates.OverlapSuffix), Params: e.Params}, true
}

// Reusable reports whether an entrant may run another shape than the one that it was checked on.
// See [family.Spec.Reusable].
func Reusable(e cache.Entrant) bool {
	if inner, wraps := Inner(e); wraps && !Reusable(inner) {
		return false
	}
	spec := builtIn(e.Family)
	return spec != nil && spec.Reusable
}

// IsSingleLaunch reports whether an entrant's family has [family.Spec.SingleLaunch].
func IsSingleLaunch(e cache.Entrant) bool {
	spec := builtIn(e.Family)
	return spec != nil && spec.SingleLaunch
}

// SameWrapping reports whether two entrants wrap candidates of the same family in the same way.
func SameWrapping(a, b cache.Entrant) bool {
	first, second := traitsOf(a), traitsOf(b)
	if a.Family != b.Family || first.Wrapping == "" {
		return false
	}
	return first.Wrapping == second.Wrapping && first.InnerFamily == second.InnerFamily
}
