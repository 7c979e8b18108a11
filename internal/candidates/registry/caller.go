package registry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

// Add appends a caller's family to the set. It returns an error if the family's name cannot be used.
func (s *Set) Add(f candidates.Family) error {
	name := f.Name()
	if name == "" || strings.Contains(name, "/") {
		return fmt.Errorf("the family name %q is empty or has a slash", name)
	}
	if IsBuiltIn(name) || s.Member(name) != nil {
		return fmt.Errorf("the family name %q is taken", name)
	}
	spec := &family.Spec{
		Name: name,
		// A caller's code may be older than any later kind of shape, and would take it for a dense one.
		Accepts:  family.Dense,
		Supports: func(_ family.Target, shape gemm.Shape) bool { return offersAny(f, shape) },
	}
	s.Members = append(s.Members, &Member{spec, f.Version(), family.Provider{Offer: f.Offer, Build: f.Build}})
	return nil
}

// offersAny reports whether a family offers a candidate for a shape, and does not decline it. A family that fails
// to answer counts too, so that a race records the failure.
//
// It builds nothing, because a caller's Build may be slow, or may itself dispatch the shape.
func offersAny(f candidates.Family, shape gemm.Shape) bool {
	offers, err := f.Offer(shape)
	return err != nil || slices.ContainsFunc(offers, func(c candidates.Candidate) bool { return c.Declined == "" })
}

// callerTraits decodes the name of a caller's candidate, by the one rule that package candidates gives for it.
func callerTraits(name string) family.Traits {
	return family.Traits{PDL: strings.HasSuffix(name, candidates.OverlapSuffix)}
}
