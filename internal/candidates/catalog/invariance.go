package catalog

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
)

// Under batch invariance, a candidate may run a shape for one of two reasons:
//
//   - Its family knows that it has the shape's reference order. It may then run with no check, on any scalars.
//   - A race has seen it give the reference's bits on that very shape. That shows how it sums the products, but not
//     how it rounds anything else. So it may run only a plain product, with an alpha of 1 and a beta of 0, on
//     operands that are as aligned as the race's.

// ErrNotInvariant means that no kernel which has a shape's reference order can run it.
var ErrNotInvariant = errors.New("no kernel can keep the bits of batch invariance")

// leastComparableK is the shortest sum that a race compares. Shorter ones are often exact in any order.
const leastComparableK = 256

// BatchInvariant reports whether only the bits of each shape's reference order may be given.
func (c *Catalog) BatchInvariant() bool { return c.Families.Target.BatchInvariant }

// KeepsOrder returns a test of whether an entrant may run a shape with no comparison of its bits.
// Without batch invariance, every entrant may.
func (c *Catalog) KeepsOrder(shape gemm.Shape) func(cache.Entrant) bool {
	if !c.BatchInvariant() {
		return func(cache.Entrant) bool { return true }
	}
	reference := c.Families.ReferenceOrder(shape)
	return func(e cache.Entrant) bool { return registry.Order(e) == reference }
}

// whyNotComparable says why no race could show that another order gives a shape's reference bits, or returns "".
func whyNotComparable(shape gemm.Shape) string {
	switch {
	case shape.Type.HasScales() || shape.Epilogue.Activation() != gemm.None:
		return "it may round the scales or the activation otherwise than the reference does"
	case shape.Groups > 0:
		return "it may sum otherwise on a routing that the race does not try"
	case shape.K < leastComparableK:
		return "K is too short to show whether it sums as the reference does"
	}
	return ""
}

// BuildReference returns the first of a shape's offers that has its reference order and can be built.
func (c *Catalog) BuildReference(shape gemm.Shape) (candidates.Kernel, error) {
	keepsOrder := c.KeepsOrder(shape)
	errs := []error{fmt.Errorf("%w, whose order is %s", ErrNotInvariant, c.Families.ReferenceOrder(shape))}
	for offer := range c.Offers(shape) {
		if offer.Outcome != "" || !keepsOrder(offer.Entrant) {
			continue
		}
		kernel, err := c.Build(shape, offer.Entrant)
		if err == nil {
			return kernel, nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", offer.FullName(), err))
	}
	return candidates.Kernel{}, errors.Join(errs...)
}
