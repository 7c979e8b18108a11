package registry

import (
	"fmt"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
)

// Member is one family of a [Set]. It implements [candidates.Family], and keeps from the family every shape
// that the family does not accept.
type Member struct {
	spec     *family.Spec
	version  string
	provider family.Provider // zero in a set from [Describe]
}

// Name implements [candidates.Family].
func (m *Member) Name() string { return m.spec.Name }

// Version implements [candidates.Family].
func (m *Member) Version() string { return m.version }

// Offer implements [candidates.Family]. For a shape that is not accepted, it usually returns one declined candidate.
func (m *Member) Offer(shape gemm.Shape) ([]candidates.Candidate, error) {
	switch reason := m.spec.Accepts.Refusal(shape); {
	case reason == "":
		return m.provider.Offer(shape)
	case m.spec.DeclinesSilently:
		return nil, nil
	default:
		return []candidates.Candidate{{Declined: reason}}, nil
	}
}

// OfferAnyAlignment returns the candidates of [family.Provider.OfferAnyAlignment]. Most families have none.
func (m *Member) OfferAnyAlignment(shape gemm.Shape) ([]candidates.Candidate, error) {
	if m.provider.OfferAnyAlignment == nil || !m.accepts(shape) {
		return nil, nil
	}
	return m.provider.OfferAnyAlignment(shape)
}

// Build implements [candidates.Family].
func (m *Member) Build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	if reason := m.spec.Accepts.Refusal(shape); reason != "" {
		return candidates.Kernel{}, fmt.Errorf("%w: %s", candidates.ErrUnsupported, reason)
	}
	kernel, err := m.provider.Build(shape, c)
	kernel.TakesResidual = kernel.TakesResidual || IsBuiltIn(m.Name()) // every built-in kernel must
	return kernel, err
}

// HasFirstChoice reports whether [Member.BuildFirstChoice] can succeed for any shape.
func (m *Member) HasFirstChoice() bool { return m.provider.BuildFirstChoice != nil }

// BuildFirstChoice calls [family.Provider.BuildFirstChoice], which the family must have.
func (m *Member) BuildFirstChoice(shape gemm.Shape) (candidates.Kernel, error) {
	if !m.accepts(shape) {
		return candidates.Kernel{}, candidates.ErrUnsupported
	}
	return m.provider.BuildFirstChoice(shape)
}

func (m *Member) accepts(shape gemm.Shape) bool { return m.spec.Accepts.Refusal(shape) == "" }

// supports reports whether the family itself has a kernel for a shape.
func (m *Member) supports(target family.Target, shape gemm.Shape) bool {
	target.FamilyVersion = m.version
	return m.accepts(shape) && (m.spec.Supports == nil || m.spec.Supports(target, shape))
}

func (m *Member) close() error {
	if m.provider.Close == nil {
		return nil
	}
	return m.provider.Close()
}
