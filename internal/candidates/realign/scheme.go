package realign

import (
	"fmt"
	"iter"
	"slices"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

const (
	// vectorBytes is the alignment that fast kernels need, and vector that in 16-bit elements.
	vectorBytes, vector = 16, 8
	// Long rows of scratch start on a cache line, so that no tile straddles two more than it must.
	lineBytes, longRow = 128, 8 * lineBytes
	// tileSide is what a piece's sides are multiples of, where they can be.
	tileSide = 128
	// maxPieces keeps a GEMM's launches within the driver's queue.
	maxPieces = 128
)

// mode says what is copied.
type mode string

const (
	// starts copies each operand whose rows do not start aligned.
	starts mode = "starts"
	// ends also pads the GEMM with zeros until rows end aligned, for kernels that load whole vectors.
	ends mode = "ends"
	// every is ends with every operand copied, whatever its address.
	every mode = "every"
)

// extent is a size or a position along the batch, M and N. K is never cut, because partial sums
// would pass through C's type.
type extent [3]int

func extentOf(s gemm.Shape) extent { return extent{s.Batch, s.M, s.N} }

// scheme is how a shape is realigned, a piece at a time.
type scheme struct {
	mode  mode
	shape gemm.Shape
	piece extent
}

func (s scheme) String() string {
	if s.piece == extentOf(s.shape) {
		return string(s.mode)
	}
	return fmt.Sprintf("%s_%dx%dx%d", s.mode, s.piece[0], s.piece[1], s.piece[2])
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }
func roundUp(x, y int) int { return ceilDiv(x, y) * y }

// padded returns a shape with each side that some operand's rows run along made whole vectors.
func (m mode) padded(s gemm.Shape) gemm.Shape {
	if m == starts {
		return s
	}
	whole := vectorBytes / s.Type.Size()
	for axis, size := range [...]*int{operand.M: &s.M, operand.N: &s.N, operand.K: &s.K} {
		if operand.Contiguous(s, operand.Axis(axis)) {
			*size = roundUp(*size, whole)
		}
	}
	return s
}

// copied says which operands go through scratch.
func (s scheme) copied() (copied [operand.Count]bool) {
	padded := operand.Layouts(s.mode.padded(s.shape))
	for i, l := range operand.Layouts(s.shape) {
		misaligned := operand.Table[i].IsMatrix() && (l.LD|l.Stride)*l.Type.Size()%vectorBytes != 0
		copied[i] = l.Rows > 0 && (s.mode == every || misaligned || padded[i].Rows != l.Rows || padded[i].Cols != l.Cols)
	}
	return copied
}

// useful reports whether the scheme copies anything that a product depends on.
func (s scheme) useful() bool { return s.shape.K > 0 && s.copied() != [operand.Count]bool{} }

// outer returns the shape of a piece where it lies in the caller's operands.
func (s scheme) outer(size extent) gemm.Shape {
	piece := s.shape
	piece.Batch, piece.M, piece.N = size[0], size[1], size[2]
	return piece
}

// inner returns the aligned GEMM that computes a piece.
func (s scheme) inner(size extent) gemm.Shape {
	inner, copied := s.mode.padded(s.outer(size)), s.copied()
	for i, o := range operand.Table {
		if !copied[i] || !o.IsMatrix() {
			continue
		}
		l := o.Layout(inner)
		ld, stride := o.Strides(&inner)
		unit := vectorBytes
		if l.Cols*l.Type.Size() >= longRow {
			unit = lineBytes
		}
		if *ld = roundUp(l.Cols, unit/l.Type.Size()); *stride != gemm.Broadcast {
			*stride = 0
		}
	}
	return inner.Canonical()
}

// typical returns a size like that of most pieces, but as ragged as the last one.
func (s scheme) typical() extent {
	size := s.piece
	for axis, whole := range extentOf(s.shape) {
		if axis > 0 && size[axis] < whole {
			size[axis] -= roundUp(whole, vector) - whole
		}
	}
	return size
}

// regions returns where each copied operand lies in scratch, and then where the rest of it starts.
func (s scheme) regions() (at [operand.Count + 1]int) {
	copied := s.copied()
	for i, l := range operand.Layouts(s.inner(s.piece)) {
		if at[i+1] = at[i]; copied[i] {
			at[i+1] += roundUp(l.Bytes(), device.Alignment)
		}
	}
	return at
}

func (s scheme) scratchBytes() int { return s.regions()[operand.Count] }

func (s scheme) count() int {
	whole := extentOf(s.shape)
	return ceilDiv(whole[0], s.piece[0]) * ceilDiv(whole[1], s.piece[1]) * ceilDiv(whole[2], s.piece[2])
}

// valid reports whether the pieces lie within the shape, are few enough, and all start aligned.
func (s scheme) valid() bool {
	for axis, whole := range extentOf(s.shape) {
		if side := s.piece[axis]; side < 1 || side > whole || axis > 0 && side < whole && side%vector != 0 {
			return false
		}
	}
	return slices.Contains([]mode{starts, ends, every}, s.mode) && s.count() <= maxPieces
}

// pieces yields the position and size of each piece.
func (s scheme) pieces() iter.Seq2[extent, extent] {
	return func(yield func(at, size extent) bool) {
		whole := extentOf(s.shape)
		for i := range s.count() {
			var at, size extent
			for axis := len(at) - 1; axis >= 0; axis-- {
				along := ceilDiv(whole[axis], s.piece[axis])
				at[axis], i = i%along*s.piece[axis], i/along
				size[axis] = min(s.piece[axis], whole[axis]-at[axis])
			}
			if !yield(at, size) {
				return
			}
		}
	}
}

// offsets returns the bytes from each operand's start to a piece's.
func (s scheme) offsets(at extent) (bytes [operand.Count]int) {
	start := map[operand.Axis]int{operand.M: at[1], operand.N: at[2]} // K is never cut
	for i, o := range operand.Table {
		if l := o.Layout(s.shape); l.Rows > 0 {
			rows, cols := o.Axes(s.shape)
			bytes[i] = (at[0]*l.Stride + start[rows]*l.LD + start[cols]) * l.Type.Size()
		}
	}
	return bytes
}

// fit returns a scheme of few, even pieces whose scratch is within a limit, if there is one.
func fit(m mode, shape gemm.Shape, limit int) (s scheme, found bool) {
	for s = (scheme{m, shape, extentOf(shape)}); s.valid() && s.scratchBytes() > limit; {
		// Cut along the axis where that saves the most scratch for each piece that it adds.
		best, most := s, 0.0
		for axis := range s.piece {
			finer := s.finer(axis)
			if saved := s.scratchBytes() - finer.scratchBytes(); saved > 0 {
				if each := float64(saved) / float64(max(finer.count()-s.count(), 1)); each > most {
					best, most = finer, each
				}
			}
		}
		if best == s {
			return s, false
		}
		s = best
	}
	return s, s.valid()
}

// finer returns the scheme with the next smaller even pieces along an axis, if it has any.
func (s scheme) finer(axis int) scheme {
	whole, unit := extentOf(s.shape)[axis], 1
	if side := s.piece[axis]; axis > 0 && side > tileSide {
		unit = tileSide
	} else if axis > 0 {
		unit = vector
	}
	if smaller := (s.piece[axis] - 1) / unit * unit; smaller > 0 {
		s.piece[axis] = roundUp(ceilDiv(whole, ceilDiv(whole, smaller)), unit)
	}
	return s
}
