package lookup

import (
	"math"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/store"
)

// vectorBytes is the alignment of rows that fast kernels need, so it decides which kernel suits a shape.
const vectorBytes = 16

func aligned(elements int, t gemm.Type) bool { return elements*t.Bits()%(8*vectorBytes) == 0 }

// sizes are a shape's M, N and K, indexed by [operand.Axis], and then its batch.
type sizes [4]int

const batchIndex = 3

func sizesOf(s gemm.Shape) sizes {
	return sizes{operand.M: s.M, operand.N: s.N, operand.K: s.K, batchIndex: s.Batch}
}

// Distance returns how many doublings and halvings of sizes lead from one shape to another.
func Distance(a, b gemm.Shape) (doublings float64) {
	first, second := sizesOf(a), sizesOf(b)
	for i := range first {
		ratio := float64(max(first[i], 1)) / float64(max(second[i], 1))
		doublings += math.Abs(math.Log2(ratio))
	}
	return doublings
}

// Lends reports whether a tuned shape's winner may run another shape. Each size of the tuned shape must be in
// the same bucket, and no smaller, because one more row can cost a kernel a whole wave of tiles.
func Lends(tuned, shape gemm.Shape) bool {
	from, to := sizesOf(tuned), sizesOf(shape)
	for i := range from {
		if from[i] < to[i] || from[i] > gemm.Bucket(to[i]) {
			return false
		}
	}
	if hasUnalignedScales(tuned) && !hasUnalignedScales(shape) {
		return false // kernels that could run the shape had no part in the tuned shape's race
	}
	return store.Kind(tuned) == store.Kind(shape) && alignmentsOf(tuned) == alignmentsOf(shape)
}

// hasUnalignedScales reports whether A has a row of scales for each block of K, and those rows are unaligned, as they
// are unless M is a multiple of 4. cuBLASLt cannot take such scales. Our own kernels can, so a shape that has them
// may still borrow from one that does not. A group may start at any row, so M says nothing about a grouped shape's.
func hasUnalignedScales(s gemm.Shape) bool {
	_, depth := s.ScaleA.Block()
	if depth == gemm.Whole || s.Groups > 0 {
		return false
	}
	scales := s.ScalesOfA()
	return !aligned(scales.LD, scales.Type)
}

// alignment is what a kernel's speed depends on in a matrix's layout.
type alignment struct{ rowsStartAligned, rowsEndAligned, broadcast bool }

func alignmentsOf(s gemm.Shape) (all [operand.Count]alignment) {
	for i, o := range operand.Table {
		if !o.IsMatrix() {
			continue
		}
		l := o.Layout(s)
		all[i] = alignment{
			rowsStartAligned: aligned(l.LD, l.Type) && aligned(l.Stride, l.Type),
			rowsEndAligned:   aligned(l.Cols, l.Type),
			broadcast:        l.Stride == 0,
		}
	}
	return all
}

// Adjacent reports whether two shapes are of one kind, and each of their sizes is in the same bucket or the next.
func Adjacent(a, b gemm.Shape) bool {
	first, second := sizesOf(a), sizesOf(b)
	for i := range first {
		smaller, larger := min(first[i], second[i]), max(first[i], second[i])
		nextBucket := gemm.Bucket(gemm.Bucket(smaller) + 1)
		if larger > nextBucket {
			return false
		}
	}
	return store.Kind(a) == store.Kind(b)
}

// Widen returns a larger shape that lends to the given one, or that same shape if there is none. It moves each
// size that differs from the other shape's to the end of its bucket. Those are the sizes that a program has
// been seen to vary.
func Widen(shape, other gemm.Shape) gemm.Shape {
	widened, otherSizes := sizesOf(shape), sizesOf(other)
	for i, size := range widened {
		if size == otherSizes[i] {
			continue
		}
		widened[i] = gemm.Bucket(size)
		// Rows that end unaligned must still do so, or the wider shape would not lend.
		for i != batchIndex && !endsAlike(shape, operand.Axis(i), widened[i]) {
			widened[i]--
		}
	}
	wide := resize(shape, widened)
	if wide.Validate() != nil || widened == sizesOf(shape) || !Lends(wide.Canonical(), shape) {
		return shape
	}
	return wide.Canonical()
}

// endsAlike reports whether a shape could have another size along an axis, and each row that lies along that axis
// would then end aligned exactly if it does now.
func endsAlike(shape gemm.Shape, axis operand.Axis, size int) bool {
	to := sizesOf(shape)
	to[axis] = size
	resized := resize(shape, to)
	for _, o := range operand.Table {
		before, after := o.Layout(shape), o.Layout(resized)
		if _, cols := o.Axes(shape); cols == axis && aligned(before.Cols, before.Type) != aligned(after.Cols, after.Type) {
			return false
		}
	}
	return !shape.Epilogue.Gated() || resized.N%2 == 0
}

// BucketEnd returns the largest shape that lends to the given one. Shapes that have the same one can share a race.
func BucketEnd(shape gemm.Shape) gemm.Shape {
	differsInEverySize := gemm.Shape{M: -1, N: -1, K: -1, Batch: -1}
	return Widen(shape, differsInEverySize)
}

// CommonLender returns a shape that lends to two others, which have the same [BucketEnd]. It widens only the sizes in
// which they differ, if that is enough.
func CommonLender(a, b gemm.Shape) gemm.Shape {
	if wide := Widen(a, b); Lends(wide, b) {
		return wide
	}
	return BucketEnd(b)
}

// resize returns a shape with other sizes. A padded matrix keeps the alignment of its rows, and a broadcast
// matrix stays one. If a grouped shape's matrices keep their size, as the weights do when only M changes, they also
// keep their stride.
func resize(shape gemm.Shape, to sizes) gemm.Shape {
	resized := store.Kind(shape)
	resized.M, resized.N, resized.K, resized.Batch = to[operand.M], to[operand.N], to[operand.K], to[batchIndex]
	for _, o := range operand.Table {
		if !o.IsMatrix() {
			continue
		}
		before, after := o.Layout(shape), o.Layout(resized)
		ld, stride := o.Strides(&resized)
		if before.LD > before.Cols {
			vector := 8 * vectorBytes / before.Type.Bits()
			extraVectors := max(after.Cols-before.LD+vector-1, 0) / vector
			*ld = before.LD + extraVectors*vector
		}
		switch {
		case shape.Groups > 0 && before.Rows == after.Rows && before.Cols == after.Cols:
			*stride = before.Stride
		case shape.Groups == 0 && before.Stride == 0:
			*stride = gemm.Broadcast
		}
	}
	return resized
}

const (
	// leastLead is how many times faster than the default a kernel must have been. It covers what the kernel
	// may lose on a ragged last tile, which is up to a tenth.
	leastLead = 1.1
	// A lent kernel may take as long on the smaller shape as on the one that it won, while the default gets
	// faster. defaultGain is the share of the saved work by which the default's time falls.
	defaultGain = 0.25
	// tileSide is the size below which a smaller side saves the default nothing.
	tileSide = 64
)

// WorthLending reports whether an entrant led its race by enough to beat the default on a smaller shape too.
func WorthLending(d cache.Decision, e cache.Entrant, shape gemm.Shape) bool {
	tuned, smaller := sizesOf(d.Shape), sizesOf(shape)
	workRatio := float64(tuned[batchIndex]) / float64(smaller[batchIndex])
	for _, axis := range []operand.Axis{operand.M, operand.N, operand.K} {
		workRatio *= float64(max(tuned[axis], tileSide)) / float64(max(smaller[axis], tileSide))
	}
	return leadOverAnyDefault(d, e) >= leastLead+defaultGain*(workRatio-1)
}

// leadOverAnyDefault returns an entrant's lead over the default, or over a faster candidate that the borrower's
// default may turn out to be. cuBLASLt chooses anew for each shape, so a poor choice for the lender is no reason
// to expect one for the borrower.
func leadOverAnyDefault(d cache.Decision, e cache.Entrant) float64 {
	lead := Lead(d, e)
	family := d.Default().Family
	if e.Family == family {
		return lead
	}
	for _, rival := range d.Entrants {
		if rival.Family == family && rival.Timed() && !registry.Reusable(rival) {
			lead = min(lead, leadOver(d, e, rival))
		}
	}
	return lead
}
