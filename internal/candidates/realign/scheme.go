package realign

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

const (
	cacheLineBytes = 128
	// longRowBytes is the length from which a row of scratch starts on a cache line, and not just on a vector.
	// A tile then touches no more cache lines than it must.
	longRowBytes = 8 * cacheLineBytes
)

// scheme says how one shape is realigned: which operands are copied, and in what pieces.
type scheme struct {
	mode  mode
	shape gemm.Shape
	// piece is the size of a full piece. The last piece along an axis may be smaller.
	piece extent
}

// uncut returns the scheme that realigns a shape in one piece.
func uncut(m mode, shape gemm.Shape) scheme {
	return scheme{mode: m, shape: shape, piece: extentOf(shape)}
}

// String returns the part of a candidate's name that describes the scheme: the mode, and then the size of a
// piece if the shape is cut, as in "starts_1x5120x1024".
func (s scheme) String() string {
	if s.piece == extentOf(s.shape) {
		return string(s.mode)
	}
	return fmt.Sprintf("%s_%dx%dx%d", s.mode, s.piece[axisBatch], s.piece[axisM], s.piece[axisN])
}

// parseScheme returns the scheme that a candidate's name describes for a shape. The name may come from a
// database, so parseScheme checks that the scheme is valid, copies something, and needs at most scratchLimit
// bytes.
func parseScheme(candidate string, shape gemm.Shape, scratchLimit int) (scheme, error) {
	text, _, _ := strings.Cut(candidate, "+")
	modeName, pieceSize, _ := strings.Cut(text, "_")

	// A name with no size leaves the shape uncut. A malformed size is caught because it does not print the same.
	s := uncut(mode(modeName), shape)
	_, _ = fmt.Sscanf(pieceSize, "%dx%dx%d", &s.piece[axisBatch], &s.piece[axisM], &s.piece[axisN])
	wellFormed := s.String() == text

	// The candidate may have won on a larger shape, whose pieces are larger than this whole shape.
	whole := extentOf(shape)
	for a := range axisCount {
		s.piece[a] = min(s.piece[a], whole[a])
	}

	if wellFormed && s.valid() && shape.K != 0 {
		if bytes := s.scratchBytes(); bytes != 0 && bytes <= scratchLimit {
			return s, nil
		}
	}
	return scheme{}, fmt.Errorf("%w: it cannot be realigned as %q", candidates.ErrUnsupported, text)
}

// valid reports whether the mode is known, and the pieces lie within the shape, start aligned and are few enough.
func (s scheme) valid() bool {
	whole := extentOf(s.shape)
	for a := range axisCount {
		side := s.piece[a]
		if side < 1 || side > whole[a] {
			return false
		}
		if s.cutsMatrices(a) && side%vectorElements != 0 {
			return false
		}
	}
	return slices.Contains(allModes, s.mode) && s.pieceCount() <= maxPieces
}

// copied reports, for each operand, whether it goes through scratch.
func (s scheme) copied() [operand.Count]bool { return s.mode.copies(s.shape) }

// useful reports whether the scheme copies an operand, and the shape has a product to speed up.
func (s scheme) useful() bool {
	copied := s.copied()
	return s.shape.K > 0 && slices.Contains(copied[:], true)
}

// outerShape returns the shape of a piece as it lies in the caller's operands, with the caller's strides.
func (s scheme) outerShape(size extent) gemm.Shape {
	outer := s.shape
	outer.Batch = size[axisBatch]
	outer.M = size[axisM]
	outer.N = size[axisN]
	return outer
}

// innerShape returns the aligned GEMM that the inner kernel runs for a piece. A matrix that is copied has the
// strides of its scratch, and any other keeps the caller's.
func (s scheme) innerShape(size extent) gemm.Shape {
	inner := s.mode.pad(s.outerShape(size))
	copied := s.copied()
	for i, o := range operand.Table {
		if !copied[i] || !o.IsMatrix() {
			continue
		}
		ld, stride := o.Strides(&inner)
		*ld = scratchLD(o.Layout(inner))
		if *stride != gemm.Broadcast {
			*stride = 0 // Canonical then puts the batch's matrices one after another
		}
	}
	return inner.Canonical()
}

// scratchLD returns the leading dimension of a matrix's copy in scratch.
func scratchLD(l gemm.Layout) int {
	alignment := vectorBytes
	if l.Cols*l.Type.Size() >= longRowBytes {
		alignment = cacheLineBytes
	}
	return roundUp(l.Cols, alignment/l.Type.Size())
}

// scratchBounds returns the layout of the workspace, in bytes. Operand i's scratch runs from bounds[i] to
// bounds[i+1], and is empty if the operand is not copied. The inner kernel's own workspace starts at the last
// bound.
func (s scheme) scratchBounds() (bounds [operand.Count + 1]int) {
	copied := s.copied()
	for i, l := range operand.Layouts(s.innerShape(s.piece)) {
		bounds[i+1] = bounds[i]
		if copied[i] {
			bounds[i+1] += roundUp(l.Bytes(), device.Alignment)
		}
	}
	return bounds
}

// scratchBytes returns the size of the scratch, which all the pieces use in turn.
func (s scheme) scratchBytes() int { return s.scratchBounds()[operand.Count] }
