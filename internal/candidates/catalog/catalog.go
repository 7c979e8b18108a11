// Package catalog lists and builds an engine's candidates, and applies its exclusions and its workspace limit.
// It also holds each family to the contract of package candidates.
package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"path"
	"time"
	"unicode/utf8"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
)

// Catalog lists and builds candidates. It is safe for concurrent use.
type Catalog struct {
	Families *registry.Set
	// Exclude holds well-formed patterns for [path.Match].
	Exclude []string
	// MaxWorkspace is the most bytes of workspace that a kernel may ask for.
	MaxWorkspace int
}

// Offer is a candidate for one shape. Its Outcome is empty unless it has been ruled out already.
type Offer struct {
	cache.Entrant
	// AtLeast is as in [candidates.Candidate].
	AtLeast time.Duration
	// Err is set in the one offer that stands for a family which failed to make any.
	Err error
}

// Offers returns every family's candidates for a shape. The first built-in one that is not ruled out is marked
// as the default. Under batch invariance, it must also have the reference order.
//
// A family is asked only when the loop reaches it, because its first answer may have to load its kernels.
func (c *Catalog) Offers(shape gemm.Shape) iter.Seq[Offer] {
	return func(yield func(Offer) bool) {
		hasDefault, keepsOrder := false, c.KeepsOrder(shape)
		for _, family := range c.Families.Members {
			for _, offer := range c.offersOf(family, shape) {
				if offer.Outcome == "" && !keepsOrder(offer.Entrant) && whyNotComparable(shape) != "" {
					offer.Outcome, offer.Reason = cache.Unsupported, whyNotComparable(shape)
				}
				offer.Default = !hasDefault && offer.Outcome == "" && registry.IsBuiltIn(offer.Family) && keepsOrder(offer.Entrant)
				hasDefault = hasDefault || offer.Default
				if !yield(offer) {
					return
				}
			}
		}
	}
}

// StillOffers reports whether an entrant's family offers that very candidate for a shape, and it is not ruled out.
func (c *Catalog) StillOffers(shape gemm.Shape, entrant cache.Entrant) bool {
	for _, offer := range c.offersOf(c.Families.Member(entrant.Family), shape) {
		if offer.Name == entrant.Name && offer.Params == entrant.Params {
			return offer.Outcome == ""
		}
	}
	return false
}

func (c *Catalog) offersOf(family candidates.Family, shape gemm.Shape) []Offer {
	offered, err := family.Offer(shape)
	if err == nil {
		err = checkNamesDiffer(offered)
	}
	if err != nil {
		return []Offer{{Entrant: failure(family.Name(), err), Err: err}}
	}
	var offers []Offer
	for _, candidate := range offered {
		offers = append(offers, c.NewOffer(family.Name(), candidate))
	}
	return offers
}

func checkNamesDiffer(offered []candidates.Candidate) error {
	seen := map[string]bool{}
	for _, candidate := range offered {
		if seen[candidate.Name] {
			return fmt.Errorf("it offers two candidates named %q", candidate.Name)
		}
		seen[candidate.Name] = true
	}
	return nil
}

func failure(family string, err error) cache.Entrant {
	return cache.Entrant{Family: family, Outcome: cache.Failed, Reason: err.Error()}
}

// NewOffer returns a family's candidate as an offer, ruled out if it is declined or excluded or cannot be stored.
func (c *Catalog) NewOffer(family string, candidate candidates.Candidate) Offer {
	record := cache.Entrant{Family: family, Name: candidate.Name, Params: candidate.Params}
	switch pattern := c.excludedBy(record); {
	case !utf8.ValidString(candidate.Name) || !utf8.ValidString(candidate.Params):
		// JSON would store other bytes than the ones that were checked.
		record = failure(family, fmt.Errorf("the name or the parameters of %q are not UTF-8", candidate.Name))
	case candidate.Declined != "":
		record.Outcome, record.Reason = cache.Unsupported, candidate.Declined
	case pattern != "":
		record.Outcome, record.Reason = cache.Excluded, fmt.Sprintf("it matches %q", pattern)
	}
	return Offer{Entrant: record, AtLeast: candidate.AtLeast}
}

// Excludes reports whether a pattern matches an entrant, or the candidate that the entrant wraps.
func (c *Catalog) Excludes(e cache.Entrant) bool { return c.excludedBy(e) != "" }

// excludedBy returns the first pattern that excludes an entrant, or "".
func (c *Catalog) excludedBy(e cache.Entrant) string {
	if inner, wraps := registry.Inner(e); wraps {
		if pattern := c.excludedBy(inner); pattern != "" {
			return pattern
		}
	}
	for _, pattern := range c.Exclude {
		for _, name := range []string{e.Family, cmp.Or(e.Name, e.Family), e.FullName()} {
			if matched, _ := path.Match(pattern, name); matched { // the only error is a malformed pattern
				return pattern
			}
		}
	}
	return ""
}

// Build returns the kernel of an entrant whose family the catalog has.
func (c *Catalog) Build(shape gemm.Shape, entrant cache.Entrant) (candidates.Kernel, error) {
	if reason := whyNotComparable(shape); reason != "" && !c.KeepsOrder(shape)(entrant) {
		return candidates.Kernel{}, fmt.Errorf("%w: %s", candidates.ErrUnsupported, reason)
	}
	candidate := candidates.Candidate{Name: entrant.Name, Params: entrant.Params}
	kernel, err := c.Families.Member(entrant.Family).Build(shape, candidate)
	if err != nil {
		return candidates.Kernel{}, err
	}
	if err := c.checkKernel(kernel); err != nil {
		return candidates.Kernel{}, errors.Join(err, kernel.Release())
	}
	return kernel, nil
}

func (c *Catalog) checkKernel(k candidates.Kernel) error {
	switch {
	case k.Launch == nil:
		return errors.New("the kernel has no Launch")
	case k.Workspace < 0:
		return fmt.Errorf("the kernel asks for %d bytes of workspace", k.Workspace)
	case k.Workspace > c.MaxWorkspace:
		return fmt.Errorf("%w: it needs %d bytes of workspace, and may have %d", candidates.ErrUnsupported, k.Workspace, c.MaxWorkspace)
	case k.Alignment > device.Alignment:
		return fmt.Errorf("the kernel needs %d-byte alignment, and buffers have %d", k.Alignment, device.Alignment)
	}
	return nil
}

// BuildAnyAlignment returns a fast kernel that takes operands at any address, or a [candidates.ErrUnsupported].
func (c *Catalog) BuildAnyAlignment(shape gemm.Shape) (candidates.Kernel, error) {
	keepsOrder := c.KeepsOrder(shape)
	for _, family := range c.Families.Members {
		offered, err := family.OfferAnyAlignment(shape)
		if err != nil {
			return candidates.Kernel{}, err
		}
		for _, candidate := range offered {
			offer := c.NewOffer(family.Name(), candidate)
			if offer.Outcome != "" || !keepsOrder(offer.Entrant) {
				continue
			}
			if kernel, err := c.Build(shape, offer.Entrant); !errors.Is(err, candidates.ErrUnsupported) {
				return kernel, err
			}
		}
	}
	return candidates.Kernel{}, candidates.ErrUnsupported
}

// BuildFallback returns a kernel that takes any operands and needs no workspace. No pattern excludes it.
// Under batch invariance, it returns [ErrNotInvariant] for a shape whose reference order is another.
func (c *Catalog) BuildFallback(shape gemm.Shape) (candidates.Kernel, error) {
	fallback := c.Families.Fallback()
	offered, err := fallback.Offer(shape)
	if err != nil {
		return candidates.Kernel{}, err
	}
	keepsOrder := c.KeepsOrder(shape)
	for _, candidate := range offered {
		// With no products, there is no order to keep.
		if shape.K == 0 || keepsOrder(cache.Entrant{Family: fallback.Name(), Name: candidate.Name}) {
			return fallback.Build(shape, candidate)
		}
	}
	return candidates.Kernel{}, ErrNotInvariant
}
