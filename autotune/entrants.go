package autotune

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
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
			entrant := cache.Entrant{Family: family.Name(), Name: offer.Name, Params: offer.Params}
			if offer.Declined != "" {
				entrant.Outcome, entrant.Reason = cache.Unsupported, offer.Declined
			} else if pattern := e.options.excludedBy(entrant); pattern != "" {
				entrant.Outcome, entrant.Reason = cache.Excluded, fmt.Sprintf("it matches %q", pattern)
			} else if needDefault && slices.Contains(builtIn, family.Name()) {
				entrant.Default, needDefault = true, false
			}
			all = append(all, race.Entrant{
				Entrant: entrant,
				AtLeast: offer.AtLeast,
				Async:   slices.Contains(builtIn, family.Name()),
				Build:   func() (candidates.Kernel, error) { return e.build(shape, entrant) },
			})
		}
	}
	return all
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
		// JSON would store other bytes than the ones that were checked.
		if !utf8.ValidString(offer.Name) || !utf8.ValidString(offer.Params) {
			return nil, fmt.Errorf("the name or the parameters of %q are not UTF-8", offer.Name)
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
