// Package realign offers other families' kernels for shapes whose rows are not 16-byte aligned, where
// tensor cores would otherwise be fed an element at a time.
//
// It copies the operands that need it to aligned scratch, runs an aligned kernel, and copies C back if
// that was one. A large GEMM goes a piece at a time, so its scratch is bounded.
package realign

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

const (
	// maxScratch leaves the pieces of the largest GEMMs enough tiles to fill a GPU.
	maxScratch = 512 << 20
	// minPiece is the least scratch whose copying outweighs the launches of a piece.
	minPiece = 8 << 20
	// searchedPieces is the most that a search cuts a GEMM into. More seldom fill the GPU.
	searchedPieces = 16
)

// racedModes are the modes whose candidates race, the one that copies less first.
var racedModes = []mode{starts, ends}

// scratchLimit leaves a quarter of the workspace for the inner kernel.
func scratchLimit(target family.Target) int {
	return min(maxScratch, target.MaxWorkspace-target.MaxWorkspace/4)
}

type provider struct {
	copy       copyFunc
	inner      []candidates.Family
	limit      int // the most bytes of scratch
	cacheBytes int
}

func open(config family.Config) (family.Provider, error) {
	module, err := kernels.LoadFatbin(config.GPU, name)
	if err != nil {
		return family.Provider{}, err
	}
	copyOnGPU, err := newCopyFunc(module)
	if err != nil {
		return family.Provider{}, errors.Join(err, module.Close())
	}
	p := &provider{
		copy:       copyOnGPU,
		inner:      slices.Clone(config.Earlier),
		limit:      scratchLimit(config.Target),
		cacheBytes: config.GPU.Info().CacheBytes,
	}
	return family.Provider{
		Offer:             func(shape gemm.Shape) ([]candidates.Candidate, error) { return p.offer(shape, racedModes...) },
		OfferAnyAlignment: func(shape gemm.Shape) ([]candidates.Candidate, error) { return p.offer(shape, every) },
		Build:             p.build,
		Close:             module.Close,
	}, nil
}

// offer wraps the other families' offers in each mode that would copy something.
func (f *provider) offer(shape gemm.Shape, modes ...mode) (offers []candidates.Candidate, err error) {
	offered := map[[2]string]bool{} // a kernel that takes the lesser mode need not race in the greater
	place := map[string]int{}       // among those of its mode and family
	for _, m := range modes {
		s, found := fit(m, shape, f.limit)
		if !s.useful() {
			continue
		} else if !found {
			offers = append(offers, candidates.Candidate{Name: string(m), Declined: fmt.Sprintf("%d bytes of scratch are too few", f.limit)})
			continue
		}
		for _, family := range f.inner {
			inner, err := family.Offer(s.inner(s.typical()))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", family.Name(), err)
			}
			first := len(offers)
			for _, c := range inner {
				if key := [2]string{family.Name(), c.Name}; c.Declined == "" && !offered[key] {
					offered[key], offers = true, append(offers, wrap(s, family.Name(), c))
					place[offers[len(offers)-1].Name] = len(offers) - 1 - first
				}
			}
		}
	}
	// The modes and families take turns, so that a short race meets each.
	slices.SortStableFunc(offers, func(a, b candidates.Candidate) int { return place[a.Name] - place[b.Name] })
	return offers, nil
}

func (f *provider) build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	s, err := f.parse(shape, c.Name)
	if err != nil {
		return candidates.Kernel{}, err
	}
	wrapped := traits(c.Name)
	family := wrapped.InnerFamily
	i := slices.IndexFunc(f.inner, func(f candidates.Family) bool { return f.Name() == family })
	if i < 0 {
		return candidates.Kernel{}, fmt.Errorf("%w: the family %s is missing", candidates.ErrUnsupported, family)
	}
	inner := candidates.Candidate{Name: wrapped.InnerName, Params: c.Params}
	p, err := newProgram(s, f.copy, func(piece gemm.Shape) (candidates.Kernel, error) { return f.inner[i].Build(piece, inner) })
	if err != nil {
		return candidates.Kernel{}, errors.Join(err, p.close())
	}
	k := p.kernel()
	for _, c := range p.inner[0].Overlapped {
		k.Overlapped = append(k.Overlapped, wrap(s, family, c))
	}
	k.Neighbours = func(most int) []candidates.Candidate {
		var all []candidates.Candidate
		if more := p.inner[0].Neighbours; more != nil {
			for _, c := range more(most) {
				all = append(all, wrap(s, family, c))
			}
		}
		for i, other := range f.otherPieces(s) {
			all = slices.Insert(all, min(2*i+1, len(all)), wrap(other, family, inner))
		}
		return all[:min(len(all), most)]
	}
	return k, nil
}

func (f *provider) parse(shape gemm.Shape, name string) (scheme, error) {
	text, _, _ := strings.Cut(name, "+")
	m, piece, _ := strings.Cut(text, "_")
	s := scheme{mode(m), shape, extentOf(shape)}
	_, _ = fmt.Sscanf(piece, "%dx%dx%d", &s.piece[0], &s.piece[1], &s.piece[2]) // a bad one does not spell the text again
	wellSpelt := s.String() == text
	for axis, whole := range extentOf(shape) {
		s.piece[axis] = min(s.piece[axis], whole) // it may have won on a larger shape
	}
	if !wellSpelt || !s.valid() || shape.K == 0 || s.scratchBytes() == 0 || s.scratchBytes() > f.limit {
		return s, fmt.Errorf("%w: it cannot be realigned as %q", candidates.ErrUnsupported, text)
	}
	return s, nil
}

// otherPieces returns schemes with a few more pieces, whose tiles may make whole waves, and ones whose
// scratch stays in the cache.
func (f *provider) otherPieces(s scheme) (all []scheme) {
	var limits []int
	for next := s; s.count() > 1 && len(limits) < 3; {
		limits = append(limits, next.scratchBytes()-1)
		next, _ = fit(s.mode, s.shape, next.scratchBytes()-1)
	}
	for _, limit := range append(limits, max(f.cacheBytes/2, minPiece), max(f.cacheBytes/4, minPiece)) {
		if other, found := fit(s.mode, s.shape, min(limit, f.limit)); found && other != s && other.count() <= searchedPieces && !slices.Contains(all, other) {
			all = append(all, other)
		}
	}
	return all
}
