package realign

import (
	"slices"

	"github.com/gemmtune/gemmtune/gemm"
)

const (
	// tileSide is the side of a typical inner kernel's tile. A piece's M and N are multiples of it where
	// possible.
	tileSide = 128

	// finerNeighbours is the number of successively finer cuts that are tried as a cut scheme's neighbours.
	finerNeighbours = 3
	// minCachedScratch is the least scratch that a neighbour is limited to so that it fits the L2 cache. With
	// less, the launches of a piece would cost more than its copying.
	minCachedScratch = 8 << 20
	// maxNeighbourPieces is the most pieces that a neighbour has. Smaller pieces seldom fill the GPU.
	maxNeighbourPieces = 16
)

// fit cuts a shape into a few pieces of nearly equal size, so that their scratch is at most limit bytes. If it
// cannot, it returns false and the last scheme that it tried.
func fit(m mode, shape gemm.Shape, limit int) (_ scheme, fits bool) {
	s := uncut(m, shape)
	for s.valid() && s.scratchBytes() > limit {
		finer := s.bestCut()
		if finer == s {
			return s, false
		}
		s = finer
	}
	return s, s.valid()
}

// bestCut returns s cut finer along the axis where that saves the most scratch for each piece that it adds.
// It returns s itself if no cut saves any.
func (s scheme) bestCut() scheme {
	best := s
	bestSaving := 0.0
	for a := range axisCount {
		finer := s.cutFiner(a)
		savedBytes := s.scratchBytes() - finer.scratchBytes()
		addedPieces := max(finer.pieceCount()-s.pieceCount(), 1)
		if saving := float64(savedBytes) / float64(addedPieces); saving > bestSaving {
			best = finer
			bestSaving = saving
		}
	}
	return best
}

// cutFiner returns s with the next smaller size of piece along an axis, or s itself if there is no smaller size.
func (s scheme) cutFiner(a axis) scheme {
	side := s.piece[a]
	var unit int // the new side is a multiple of this
	switch {
	case a == axisBatch:
		unit = 1
	case side > tileSide:
		unit = tileSide
	default:
		unit = vectorElements
	}

	smaller := (side - 1) / unit * unit // the largest multiple of unit below side
	if smaller <= 0 {
		return s
	}

	// Share the axis evenly among the pieces that it then needs, so that the last piece is not a sliver.
	whole := extentOf(s.shape)[a]
	pieces := ceilDiv(whole, smaller)
	s.piece[a] = roundUp(ceilDiv(whole, pieces), unit)
	return s
}

// otherPieceSizes returns the schemes that a race tries as neighbours of s. If s is cut, the first ones have a
// few more pieces, whose tiles may happen to make whole waves. The rest have scratch that stays in the L2
// cache.
func (s scheme) otherPieceSizes(scratchLimit, cacheBytes int) []scheme {
	var limits []int
	if s.pieceCount() > 1 {
		finer := s
		for range finerNeighbours {
			limit := finer.scratchBytes() - 1
			limits = append(limits, limit)
			finer, _ = fit(s.mode, s.shape, limit) // a limit that nothing fits is dropped below
		}
	}
	limits = append(limits, max(cacheBytes/2, minCachedScratch), max(cacheBytes/4, minCachedScratch))

	var others []scheme
	for _, limit := range limits {
		other, fits := fit(s.mode, s.shape, min(limit, scratchLimit))
		isNew := other != s && !slices.Contains(others, other)
		if fits && isNew && other.pieceCount() <= maxNeighbourPieces {
			others = append(others, other)
		}
	}
	return others
}
