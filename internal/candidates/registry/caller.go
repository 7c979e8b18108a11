package registry

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

// Add appends a caller's family to the set. It returns an error if the family's name cannot be used.
// The set never builds a candidate for which excluded returns true.
func (s *Set) Add(f candidates.Family, excluded func(cache.Entrant) bool) error {
	name := f.Name()
	if name == "" || strings.Contains(name, "/") {
		return fmt.Errorf("the family name %q is empty or has a slash", name)
	}
	if IsBuiltIn(name) || s.Member(name) != nil {
		return fmt.Errorf("the family name %q is taken", name)
	}

	// The answers are kept, because a caller's Build may be slow. Only shapes that have a decision are asked about.
	var supported sync.Map
	spec := &family.Spec{
		Name: name,
		// A caller's code may be older than any later kind of shape, and would take it for a dense one.
		Accepts: family.Dense,
		Supports: func(_ family.Target, shape gemm.Shape) bool {
			answer, known := supported.Load(shape)
			if !known {
				answer = hasKernelFor(f, shape, excluded)
				supported.Store(shape, answer)
			}
			return answer.(bool)
		},
	}
	s.Members = append(s.Members, &Member{spec, f.Version(), family.Provider{Offer: f.Offer, Build: f.Build}})
	return nil
}

// hasKernelFor reports whether a family offers a candidate that applies to a shape. It has to build the offers,
// because a family such as [candidates.Single] offers its candidate for every shape and refuses only in Build.
// A family that fails in another way counts as supporting the shape, so that a race records the failure.
func hasKernelFor(f candidates.Family, shape gemm.Shape, excluded func(cache.Entrant) bool) bool {
	offers, err := f.Offer(shape)
	if err != nil {
		return true
	}
	for _, offer := range offers {
		if offer.Declined != "" {
			continue
		}
		if excluded(cache.Entrant{Family: f.Name(), Name: offer.Name}) {
			return true // it may apply, and the user does not want it built to find out
		}
		kernel, err := f.Build(shape, offer)
		if err == nil {
			_ = kernel.Release() // a race builds and releases it again, and reports any failure
		}
		if !errors.Is(err, candidates.ErrUnsupported) {
			return true
		}
	}
	return false
}

// callerTraits decodes the name of a caller's candidate, by the one rule that package candidates gives for it.
func callerTraits(name string) family.Traits {
	return family.Traits{PDL: strings.HasSuffix(name, candidates.OverlapSuffix)}
}
