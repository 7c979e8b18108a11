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

// Ordinary is the name that flags and messages give to the empty variant.
const Ordinary = "ordinary"

// Finder looks for one device's decisions in some databases.
type Finder struct {
	Requirements
	// Layers are the databases, in the order in which they are searched.
	Layers []*store.DB
	// Models are the device's own model and then its aliases. They are searched in order too.
	Models []string
	// Variant is as in [cache.Key].
	Variant string
}

// Found is a stored decision.
type Found struct {
	cache.Decision
	Database *store.DB
	// Stale says why the decision is stale. It is empty if the decision is fresh.
	Stale string
}

// Fresh reports whether the decision meets the finder's [Requirements].
func (f Found) Fresh() bool { return f.Stale == "" }

// Matches are the stored decisions that could serve a shape. In each list, the fresh ones come first.
type Matches struct {
	// Own are the decisions for the shape itself.
	Own []Found
	// Lenders are the decisions for other shapes from which it may borrow: see [Lends].
	// There are none if one of Own is fresh.
	Lenders []Found
}

// Find returns a shape's matches. With an error, it returns those that it could read.
func (f Finder) Find(shape gemm.Shape, borrow bool) (Matches, error) {
	own, err := f.Exact(shape)
	if !borrow || err != nil || slices.ContainsFunc(own, Found.Fresh) {
		return Matches{Own: own}, err
	}
	lenders, err := f.lenders(shape)
	return Matches{Own: own, Lenders: lenders}, err
}

// Covers reports whether a dispatch of a shape would be a hit.
func (f Finder) Covers(shape gemm.Shape, borrow bool) bool {
	matches, _ := f.Find(shape, borrow) // a decision that cannot be read covers nothing
	return slices.ContainsFunc(slices.Concat(matches.Own, matches.Lenders), func(found Found) bool {
		return found.Fresh() && len(f.Runnable(found.Decision)) > 0
	})
}

// Exact returns a shape's own decisions, the fresh ones first. With an error, it returns those that it could read.
func (f Finder) Exact(shape gemm.Shape) ([]Found, error) {
	var all []Found
	var errs []error
	for _, model := range f.Models {
		for _, db := range f.Layers {
			decisions, err := db.Get(f.key(model, shape))
			errs = append(errs, err)
			f.preferOwnFamilies(decisions)
			for _, d := range decisions {
				all = append(all, Found{Decision: d, Database: db, Stale: f.Staleness(d)})
			}
		}
	}
	moveToFront(all, Found.Fresh)
	return all, errors.Join(errs...)
}

func (f Finder) key(model string, shape gemm.Shape) cache.Key {
	return cache.Key{Device: model, Shape: shape, Variant: f.Variant}
}

// preferOwnFamilies puts first the decision that this program would have made itself. Otherwise another
// program that shares the database, with other families, could change this one's kernel and so its bits.
func (f Finder) preferOwnFamilies(decisions []cache.Decision) {
	versions := f.Families.Versions()
	identical := func(d cache.Decision) bool { return maps.Equal(d.Families, versions) }
	// A decision is equivalent if it differs only in families that do not concern its shape.
	equivalent := func(d cache.Decision) bool {
		for family := range d.Families {
			if _, present := versions[family]; !present {
				return false
			}
		}
		return f.familyChange(d) == ""
	}
	moveToFront(decisions, equivalent)
	moveToFront(decisions, identical)
}

// moveToFront puts first the elements that pass a test, and otherwise keeps their order.
func moveToFront[T any](all []T, test func(T) bool) {
	place := func(element T) int {
		if test(element) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(all, func(a, b T) int { return place(a) - place(b) })
}

// lenders returns the decisions of the other shapes that [Lends] allows. The nearest fresh one comes first,
// and then any stale ones that are nearer.
func (f Finder) lenders(shape gemm.Shape) ([]Found, error) {
	var all []Found
	var errs []error
	for _, lender := range f.Near(shape, func(tuned gemm.Shape) bool { return tuned != shape && Lends(tuned, shape) }) {
		found, err := f.Exact(lender)
		errs = append(errs, err)
		all = append(all, found...)
		if len(found) > 0 && found[0].Fresh() {
			break
		}
	}
	moveToFront(all, Found.Fresh)
	return all, errors.Join(errs...)
}

// Near returns the tuned shapes that are of a shape's [store.Kind] and pass a test, the nearest first.
func (f Finder) Near(shape gemm.Shape, test func(gemm.Shape) bool) []gemm.Shape {
	var near []gemm.Shape
	for _, model := range f.Models {
		for _, db := range f.Layers {
			for _, tuned := range db.ShapesOfKind(f.key(model, shape)) {
				if test(tuned) {
					near = append(near, tuned)
				}
			}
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

// Objection says why a decision does not serve its own shape on this device, or returns "".
func (f Finder) Objection(d cache.Decision) string {
	switch {
	case !slices.Contains(f.Models, d.Device):
		return fmt.Sprintf("it is for %s, and this is %s", d.Device, f.Models[0])
	case d.Variant != f.Variant:
		return fmt.Sprintf("its variant is %s, and this is %s", cmp.Or(d.Variant, Ordinary), cmp.Or(f.Variant, Ordinary))
	}
	return f.Staleness(d)
}

// WhyMissed says why no decision serves a shape. It passes over decisions that cannot be read.
func (f Finder) WhyMissed(shape gemm.Shape) string {
	if own, _ := f.Exact(shape); len(own) > 0 {
		if own[0].Fresh() {
			return "none of its decision's candidates can run"
		}
		return "its decision is stale: " + own[0].Stale
	}
	if lenders, _ := f.lenders(shape); len(lenders) > 0 && !lenders[0].Fresh() {
		return fmt.Sprintf("the decision for %v is stale: %s", lenders[0].Shape, lenders[0].Stale)
	}
	for _, db := range f.Layers {
		for _, model := range db.Devices() {
			if others, _ := db.Get(f.key(model, shape)); len(others) > 0 {
				return "its decision does not apply: " + f.Objection(others[0])
			}
		}
	}
	if f.Variant != "" {
		return "it has no decision of the variant " + f.Variant
	}
	return "it has no ordinary decision"
}
