package lookup

import (
	"math"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/store"
)

// vectorBytes is the alignment of rows on which the choice of a kernel turns.
const vectorBytes = 16

// sizes are M, N, K and the batch.
type sizes [4]int

func sizesOf(s gemm.Shape) sizes { return sizes{s.M, s.N, s.K, s.Batch} }

// Distance returns the doublings and halvings of sizes that lead from one shape to another.
func Distance(a, b gemm.Shape) (doublings float64) {
	first, second := sizesOf(a), sizesOf(b)
	for i := range first {
		doublings += math.Abs(math.Log2(float64(max(first[i], 1)) / float64(max(second[i], 1))))
	}
	return doublings
}

// build is what two shapes must share, beyond their buckets, for one kernel to suit both.
type build struct {
	kind     gemm.Shape
	operands [3]struct{ startsAligned, endsAligned, broadcast bool }
}

func buildOf(s gemm.Shape) build {
	b := build{kind: store.Kind(s)}
	for i, l := range [...]gemm.Layout{s.A(), s.B(), s.C()} {
		o := &b.operands[i]
		o.startsAligned, o.endsAligned, o.broadcast = aligned(l.LD|l.Stride, l.Type), aligned(l.Cols, l.Type), l.Stride == 0
	}
	return b
}

func aligned(elements int, t gemm.Type) bool { return elements*t.Size()%vectorBytes == 0 }

// Lends reports whether a tuned shape's winner may run another: each of its sizes is in the same bucket, and
// no smaller. One more row can cost a kernel a whole wave of tiles.
func Lends(tuned, shape gemm.Shape) bool {
	from, to := sizesOf(tuned), sizesOf(shape)
	for i := range from {
		if from[i] < to[i] || from[i] > gemm.Bucket(to[i]) {
			return false
		}
	}
	return buildOf(tuned) == buildOf(shape)
}

// Adjoins reports whether each of two shapes' sizes are in the same bucket or the next, and they are of one kind.
func Adjoins(a, b gemm.Shape) bool {
	first, second := sizesOf(a), sizesOf(b)
	for i := range first {
		if max(first[i], second[i]) > gemm.Bucket(gemm.Bucket(min(first[i], second[i]))+1) {
			return false
		}
	}
	return store.Kind(a) == store.Kind(b)
}

// Widen returns a shape that lends to one, with each size that differs from another's at the end of its bucket.
// Those are the sizes that a program has been seen to vary.
func Widen(shape, other gemm.Shape) gemm.Shape {
	wide, varied := sizesOf(shape), sizesOf(other)
	alongRows := [len(wide)]bool{shape.TransA, true, !shape.TransA || shape.TransB}
	for i, size := range wide {
		if size == varied[i] {
			continue
		}
		if wide[i] = gemm.Bucket(size); alongRows[i] && !aligned(size, shape.Type) && aligned(wide[i], shape.Type) {
			wide[i]--
		}
	}
	s := store.Kind(shape)
	s.M, s.N, s.K, s.Batch = wide[0], wide[1], wide[2], wide[3]
	lds, strides := [...]*int{&s.LDA, &s.LDB, &s.LDC}, [...]*int{&s.StrideA, &s.StrideB, &s.StrideC}
	was := [...]gemm.Layout{shape.A(), shape.B(), shape.C()}
	for i, l := range [...]gemm.Layout{s.A(), s.B(), s.C()} {
		if was[i].LD > was[i].Cols { // so keep the padding, and with it the alignment
			vector := vectorBytes / l.Type.Size()
			*lds[i] = was[i].LD + max(l.Cols-was[i].LD+vector-1, 0)/vector*vector
		}
		if was[i].Stride == 0 {
			*strides[i] = gemm.Broadcast
		}
	}
	if s.Validate() != nil || wide == sizesOf(shape) || !Lends(s.Canonical(), shape) {
		return shape
	}
	return s.Canonical()
}

const (
	// leastLead covers what a kernel loses on a ragged last tile, which is up to a tenth.
	leastLead = 1.1
	// While a lent kernel may take as long as it did, the default gets faster as the work shrinks. It gains
	// about that part of what the work does, and nothing from a side that is under a tile already.
	defaultGain, tile = 0.25, 64
)

// Pays reports whether an entrant led its race by enough to beat the default on a shape that it is lent to.
func Pays(d cache.Decision, e cache.Entrant, shape gemm.Shape) bool {
	shrinks := float64(d.Shape.Batch) / float64(shape.Batch)
	for _, sides := range [...][2]int{{d.Shape.M, shape.M}, {d.Shape.N, shape.N}, {d.Shape.K, shape.K}} {
		shrinks *= float64(max(sides[0], tile)) / float64(max(sides[1], tile))
	}
	standard := d.Default()
	return !standard.Timed() || standard.Micros >= e.Micros*(leastLead+defaultGain*(shrinks-1))
}
