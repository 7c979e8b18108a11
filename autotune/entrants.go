package autotune

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
	"github.com/gemmtune/gemmtune/internal/race"
)

// entrants returns every family's offers for a shape. The default is the first built-in one that is
// not excluded.
func (e *Engine) entrants(shape gemm.Shape) []race.Entrant {
	var all []race.Entrant
	needDefault := true
	for _, family := range e.backend.families {
		offers, err := offersOf(family, shape)
		if err != nil {
			failed := cache.Entrant{Family: family.Name(), Outcome: cache.Failed, Reason: err.Error()}
			all = append(all, race.Entrant{Entrant: failed, Err: err})
		}
		for _, offer := range offers {
			entrant := e.entrant(shape, family.Name(), offer)
			if needDefault && entrant.Outcome == "" && roster.Has(family.Name()) {
				entrant.Default, needDefault = true, false
			}
			all = append(all, entrant)
		}
	}
	return all
}

func (e *Engine) entrant(shape gemm.Shape, family string, c candidates.Candidate) race.Entrant {
	record := cache.Entrant{Family: family, Name: c.Name, Params: c.Params}
	if err := storable(c); err != nil {
		record = cache.Entrant{Family: family, Outcome: cache.Failed, Reason: err.Error()}
	} else if c.Declined != "" {
		record.Outcome, record.Reason = cache.Unsupported, c.Declined
	} else if pattern := e.options.excludedBy(record); pattern != "" {
		record.Outcome, record.Reason = cache.Excluded, fmt.Sprintf("it matches %q", pattern)
	}
	return race.Entrant{
		Entrant: record,
		AtLeast: c.AtLeast,
		Async:   roster.Has(family),
		Build:   func() (candidates.Kernel, error) { return e.build(shape, record) },
		Sibling: func(other candidates.Candidate) race.Entrant { return e.entrant(shape, family, other) },
	}
}

// storable returns an error if JSON would store other bytes than the ones that were checked.
func storable(c candidates.Candidate) error {
	if !utf8.ValidString(c.Name) || !utf8.ValidString(c.Params) {
		return fmt.Errorf("the name or the parameters of %q are not UTF-8", c.Name)
	}
	return nil
}

// offersOf returns a family's offers, if they keep to the contract.
func offersOf(family candidates.Family, shape gemm.Shape) ([]candidates.Candidate, error) {
	offers, err := family.Offer(shape)
	if err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, offer := range offers {
		if named[offer.Name] {
			return nil, fmt.Errorf("it offers two candidates named %q", offer.Name)
		}
		named[offer.Name] = true
	}
	return offers, nil
}

// build returns an entrant's kernel, if it keeps to the contract.
func (e *Engine) build(shape gemm.Shape, entrant cache.Entrant) (candidates.Kernel, error) {
	k, err := e.backend.family(entrant.Family).Build(shape, candidates.Candidate{Name: entrant.Name, Params: entrant.Params})
	switch room := min(e.options.maxWorkspace(), e.Device().Info().MemoryBytes); {
	case err != nil:
		return candidates.Kernel{}, err
	case k.Launch == nil:
		err = errors.New("the kernel has no Launch")
	case k.Workspace < 0:
		err = fmt.Errorf("the kernel asks for %d bytes of workspace", k.Workspace)
	case k.Workspace > room:
		err = fmt.Errorf("%w: it needs %d bytes of workspace, and may have %d", candidates.ErrUnsupported, k.Workspace, room)
	case k.Alignment > device.Alignment:
		err = fmt.Errorf("the kernel needs %d-byte alignment, and buffers have %d", k.Alignment, device.Alignment)
	default:
		return k, nil
	}
	return candidates.Kernel{}, errors.Join(err, k.Release())
}
