package lookup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/store"
)

// Ordinary is what people call the empty variant.
const Ordinary = "ordinary"

// Finder looks for one device's decisions in some databases.
type Finder struct {
	Needs
	// Layers are the databases, and Models the device's own and then its aliases, each in the order of looking.
	Layers  []*store.DB
	Models  []string
	Variant string
}

// Found is a stored decision.
type Found struct {
	cache.Decision
	Layer *store.DB
	// Stale is its [Needs.Staleness].
	Stale string
}

// Holdings are what the databases have for a shape. One with a fresh decision of its own has no lenders.
type Holdings struct{ Own, Lenders []Found }

// Find returns a shape's holdings. With an error, it returns those that it could read.
func (f Finder) Find(shape gemm.Shape, borrow bool) (h Holdings, err error) {
	if h.Own, err = f.Exact(shape); borrow && err == nil && !slices.ContainsFunc(h.Own, Found.Fresh) {
		h.Lenders, err = f.lenders(shape)
	}
	return h, err
}

// Covers reports whether a dispatch of a shape would be a hit.
func (f Finder) Covers(shape gemm.Shape, borrow bool) bool {
	h, _ := f.Find(shape, borrow) // what cannot be read covers nothing
	return slices.ContainsFunc(append(h.Own, h.Lenders...), func(found Found) bool { return found.Fresh() && len(f.Succession(found.Decision)) > 0 })
}

// Exact returns a shape's decisions, the fresh ones first. With an error, it returns those that it could read.
func (f Finder) Exact(shape gemm.Shape) (all []Found, err error) {
	for _, model := range f.Models {
		for _, layer := range f.Layers {
			decisions, getErr := layer.Get(cache.Key{Device: model, Shape: shape, Variant: f.Variant})
			err = errors.Join(err, getErr)
			// One by these very families comes first, so that other programs' races change no one's bits.
			for _, d := range first(decisions, func(d cache.Decision) bool { return maps.Equal(d.Families, f.Families) }) {
				all = append(all, Found{d, layer, f.Staleness(d)})
			}
		}
	}
	return first(all, Found.Fresh), err
}

// Fresh reports whether a race could find nothing more.
func (f Found) Fresh() bool { return f.Stale == "" }

// first moves the elements that pass a test to the front, and otherwise keeps their order.
func first[T any](all []T, test func(T) bool) []T {
	place := map[bool]int{false: 1}
	slices.SortStableFunc(all, func(a, b T) int { return place[test(a)] - place[test(b)] })
	return all
}

// lenders returns the decisions of the other shapes that [Lends] allows: the nearest fresh one first,
// and then any stale ones that are nearer.
func (f Finder) lenders(shape gemm.Shape) (all []Found, err error) {
	lenders := f.Near(shape, func(tuned gemm.Shape) bool { return tuned != shape && Lends(tuned, shape) })
	for _, lender := range lenders {
		found, exactErr := f.Exact(lender)
		if all, err = append(all, found...), errors.Join(err, exactErr); len(found) > 0 && found[0].Fresh() {
			break
		}
	}
	return first(all, Found.Fresh), err
}

// Near returns the tuned shapes of a shape's kind that pass a test, the nearest first.
func (f Finder) Near(shape gemm.Shape, test func(gemm.Shape) bool) (near []gemm.Shape) {
	for _, model := range f.Models {
		for _, layer := range f.Layers {
			kin := layer.Kin(cache.Key{Device: model, Shape: shape, Variant: f.Variant})
			near = append(near, slices.DeleteFunc(kin, func(s gemm.Shape) bool { return !test(s) })...)
		}
	}
	slices.SortFunc(near, func(a, b gemm.Shape) int {
		if order := cmp.Compare(Distance(shape, a), Distance(shape, b)); order != 0 {
			return order
		}
		return cmp.Compare(a.String(), b.String())
	})
	return slices.Compact(near)
}

// Objection says why a decision does not serve its own shape here, or returns "".
func (f Finder) Objection(d cache.Decision) string {
	switch {
	case !slices.Contains(f.Models, d.Device):
		return fmt.Sprintf("it is for %s, and this is %s", d.Device, f.Models[0])
	case d.Variant != f.Variant:
		return fmt.Sprintf("its variant is %s, and this is %s", cmp.Or(d.Variant, Ordinary), cmp.Or(f.Variant, Ordinary))
	}
	return f.Staleness(d)
}

// Absence says why no decision of its own serves a shape.
func (f Finder) Absence(shape gemm.Shape) string {
	if found, _ := f.Exact(shape); len(found) > 0 {
		return "its decision is stale: " + cmp.Or(found[0].Stale, "none of its candidates can run")
	}
	if found, _ := f.lenders(shape); len(found) > 0 && !found[0].Fresh() {
		return fmt.Sprintf("the decision for %v is stale: %s", found[0].Shape, found[0].Stale)
	}
	for _, layer := range f.Layers {
		for _, model := range layer.Devices() {
			if others, _ := layer.Get(cache.Key{Device: model, Shape: shape, Variant: f.Variant}); len(others) > 0 {
				return "its decision does not apply: " + f.Objection(others[0])
			}
		}
	}
	if f.Variant != "" {
		return "it has no decision of the variant " + f.Variant
	}
	return "it has no ordinary decision"
}
