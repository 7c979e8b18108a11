package registry

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

// Add appends a caller's family to the set. It returns an error if the family's name cannot be used, or if the
// family names an unknown kind of shape.
func (s *Set) Add(f candidates.Family) error {
	name := f.Name()
	if name == "" || strings.Contains(name, "/") {
		return fmt.Errorf("the family name %q is empty or has a slash", name)
	}
	if IsBuiltIn(name) || s.Member(name) != nil {
		return fmt.Errorf("the family name %q is taken", name)
	}
	accepts, err := callerAccepts(f)
	if err != nil {
		return err
	}
	spec := &family.Spec{
		Name:     name,
		Accepts:  accepts,
		Supports: func(_ family.Target, shape gemm.Shape) bool { return offersAny(f, shape) },
	}
	s.Members = append(s.Members, &Member{spec, f.Version(), family.Provider{Offer: f.Offer, Build: f.Build}})
	return nil
}

// kinds says what each kind of shape adds to the dense ones. A row never grows, because the families that name its
// kind were written without knowing of the addition.
var kinds = map[candidates.Kind]family.Accepts{
	candidates.FP8:     {Types: family.FP8Types, Scalings: family.FP8Scalings, Fields: family.FP8Fields},
	candidates.Grouped: {Fields: []string{"Groups"}},
	candidates.SiLU:    {Epilogues: family.SiLUEpilogues},
	candidates.SwiGLU:  {Epilogues: family.SwiGLUEpilogues},
}

// callerAccepts returns the dense shapes, and the kinds that a caller's family names. Its code may be older than any
// other kind, and would take that for a dense shape.
func callerAccepts(f candidates.Family) (family.Accepts, error) {
	accepts := family.Dense
	extended, isExtended := f.(candidates.Extended)
	if !isExtended {
		return accepts, nil
	}
	for _, kind := range extended.Kinds() {
		added, known := kinds[kind]
		if !known {
			return family.Accepts{}, fmt.Errorf("the family %q names the kind of shape %q, which is none of %q",
				f.Name(), kind, slices.Sorted(maps.Keys(kinds)))
		}
		accepts = family.Accepts{
			Types:     slices.Concat(accepts.Types, added.Types),
			Epilogues: slices.Concat(accepts.Epilogues, added.Epilogues),
			Scalings:  slices.Concat(accepts.Scalings, added.Scalings),
			Fields:    slices.Concat(accepts.Fields, added.Fields),
		}
	}
	return accepts, nil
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
