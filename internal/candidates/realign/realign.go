// Package realign offers other families' kernels for shapes whose rows are not 16-byte aligned. Without it, the
// tensor cores would be fed one element at a time.
//
// A candidate wraps another family's candidate, which is called the inner one. A launch takes three steps:
//
//  1. It copies the operands that need it into aligned scratch memory, which is part of the workspace.
//  2. It runs the inner kernel on those copies, and on the other operands where they lie.
//  3. If C was one of the copies, it copies the result back.
//
// A large GEMM is cut into pieces so that its scratch is bounded, and each piece takes those steps in turn.
//
// A [mode] says which operands are copied, and a [scheme] adds the shape and the size of its pieces. A
// [program] is a scheme whose inner kernels have been built, and it is what a launch runs.
package realign

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/kernels"
)

// maxScratch is the most bytes of scratch that a candidate uses. It is enough for each piece of even the largest
// GEMMs to have the tiles to fill a GPU.
const maxScratch = 512 << 20

// scratchLimit returns the most bytes of scratch on a target. It leaves a quarter of the workspace to the
// inner kernel.
func scratchLimit(target family.Target) int {
	return min(maxScratch, target.MaxWorkspace-target.MaxWorkspace/4)
}

// provider is the family, opened on one GPU.
type provider struct {
	copy          copyFunc
	innerFamilies []family.Opened
	scratchLimit  int // in bytes
	cacheBytes    int // the size of the L2 cache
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
		copy:          copyOnGPU,
		innerFamilies: slices.Clone(config.Earlier),
		scratchLimit:  scratchLimit(config.Target),
		cacheBytes:    config.GPU.Info().CacheBytes,
	}
	return family.Provider{
		Offer:             func(shape gemm.Shape) ([]candidates.Candidate, error) { return p.offer(shape, racedModes...) },
		OfferAnyAlignment: func(shape gemm.Shape) ([]candidates.Candidate, error) { return p.offer(shape, copyEverything) },
		Build:             p.build,
		Close:             module.Close,
	}, nil
}

// offer wraps the inner families' candidates in each of the modes that would copy something. An inner
// candidate is wrapped only in the first mode that suits it, because a later mode would copy more to run the
// same kernel.
func (p *provider) offer(shape gemm.Shape, modes ...mode) ([]candidates.Candidate, error) {
	type innerID struct{ family, name string }
	wrapped := map[innerID]bool{}

	var lists [][]candidates.Candidate // one for each mode and inner family
	for _, m := range modes {
		s, fits := fit(m, shape, p.scratchLimit)
		if !s.useful() {
			continue
		}
		if !fits {
			reason := fmt.Sprintf("%d bytes of scratch are too few", p.scratchLimit)
			lists = append(lists, []candidates.Candidate{{Name: string(m), Declined: reason}})
			continue
		}

		for _, inner := range p.innerFamilies {
			innerOffers, err := inner.Offer(s.innerShape(s.typicalPiece()))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", inner.Name(), err)
			}
			var list []candidates.Candidate
			for _, c := range innerOffers {
				id := innerID{family: inner.Name(), name: c.Name}
				if c.Declined == "" && !wrapped[id] {
					wrapped[id] = true
					outer := wrap(s, inner.Name(), c)
					outer.AtLeast = c.AtLeast * time.Duration(s.typicalPiecesThatFit())
					list = append(list, outer)
				}
			}
			lists = append(lists, list)
		}
	}
	return family.Interleave(lists...), nil
}

// build decodes a candidate's name into a scheme and an inner candidate, and returns the kernel that runs them.
func (p *provider) build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	s, err := parseScheme(c.Name, shape, p.scratchLimit)
	if err != nil {
		return candidates.Kernel{}, err
	}
	decoded := traits(c.Name)
	familyName := decoded.InnerFamily
	i := slices.IndexFunc(p.innerFamilies, func(f family.Opened) bool { return f.Name() == familyName })
	if i < 0 {
		return candidates.Kernel{}, fmt.Errorf("%w: the family %s is missing", candidates.ErrUnsupported, familyName)
	}

	inner := candidates.Candidate{Name: decoded.InnerName, Params: c.Params}
	buildInner := func(piece gemm.Shape) (candidates.Kernel, error) { return p.innerFamilies[i].Build(piece, inner) }
	prog, err := newProgram(s, p.copy, buildInner)
	if err != nil {
		return candidates.Kernel{}, err
	}

	// The first piece has the full size, so its kernel supplies the related candidates for all of the pieces.
	firstKernel := prog.innerKernels[0]
	kernel := prog.kernel()
	kernel.Overlapped = wrapAll(s, familyName, firstKernel.Overlapped)
	kernel.Neighbours = func(most int) []candidates.Candidate {
		var otherKernels, otherSizes []candidates.Candidate
		if firstKernel.Neighbours != nil {
			otherKernels = wrapAll(s, familyName, firstKernel.Neighbours(most))
		}
		for _, other := range s.otherPieceSizes(p.scratchLimit, p.cacheBytes) {
			otherSizes = append(otherSizes, wrap(other, familyName, inner))
		}
		all := family.Interleave(otherKernels, otherSizes)
		return all[:min(len(all), most)]
	}
	return kernel, nil
}

// wrapAll calls [wrap] on each of an inner family's candidates.
func wrapAll(s scheme, innerFamily string, inner []candidates.Candidate) []candidates.Candidate {
	var all []candidates.Candidate
	for _, c := range inner {
		all = append(all, wrap(s, innerFamily, c))
	}
	return all
}
