package testkit

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
)

// paddingOfC is the value in the gaps between C's rows, which a GEMM must not change.
const paddingOfC = 96

// Problem is a GEMM on random data, together with its answer in FP64. It shares no arithmetic and no tolerance with
// the engine's kernels or its reference, so that a mistake in those cannot hide itself.
type Problem struct {
	Shape gemm.Shape
	// A, B, C and Bias hold the operands as they lie in memory, padding included. Each value is exact in the
	// operand's element type.
	A, B, C, Bias []float32
	// Product is op(A)·op(B), packed. Magnitude holds the same sums, taken over the terms' absolute values.
	Product, Magnitude []float64
}

// NewProblem returns a problem of the given shape. The same shape always gets the same data.
func NewProblem(s gemm.Shape) *Problem {
	random := rand.New(rand.NewPCG(uint64(s.M), uint64(s.N)))
	p := &Problem{Shape: s}

	// The inputs' padding is NaN, so that a kernel that uses it gives a wrong answer. B is scaled so that each
	// element of the product is about 1.
	p.A = randomOperand(random, s.A(), 1, math.NaN())
	p.B = randomOperand(random, s.B(), 1/math.Sqrt(float64(s.K+1)), math.NaN())
	p.C = randomOperand(random, s.C(), 1, paddingOfC)
	p.Bias = randomOperand(random, s.Bias(), 1, 0)

	p.multiply()
	return p
}

// randomOperand returns an operand whose elements are normally distributed with the given standard deviation, and
// whose gaps hold the value padding.
func randomOperand(random *rand.Rand, l gemm.Layout, deviation, padding float64) []float32 {
	values := slices.Repeat([]float32{float32(padding)}, l.Span())
	forEachElement(l, func(_, offset int) {
		values[offset] = element.Round(l.Type, float32(deviation*random.NormFloat64()))
	})
	return values
}

// multiply computes p.Product and p.Magnitude.
func (p *Problem) multiply() {
	s := p.Shape
	a, b := s.A(), s.B()
	forEachElement(s.C(), func(index, _ int) {
		batch, row, col := index/s.N/s.M, index/s.N%s.M, index%s.N
		var sum, magnitude float64
		for k := range s.K {
			offsetInA := row*a.LD + k
			if s.TransA {
				offsetInA = k*a.LD + row
			}
			offsetInB := k*b.LD + col
			if s.TransB {
				offsetInB = col*b.LD + k
			}
			term := float64(p.A[batch*a.Stride+offsetInA]) * float64(p.B[batch*b.Stride+offsetInB])
			sum += term
			magnitude += math.Abs(term)
		}
		p.Product = append(p.Product, sum)
		p.Magnitude = append(p.Magnitude, magnitude)
	})
}

// forEachElement calls visit for every element of a layout, with its index if the matrices were packed and its
// offset in the buffer.
func forEachElement(l gemm.Layout, visit func(index, offset int)) {
	for batch := range l.Batch {
		for row := range l.Rows {
			for col := range l.Cols {
				visit((batch*l.Rows+row)*l.Cols+col, batch*l.Stride+row*l.LD+col)
			}
		}
	}
}

// ScaleA multiplies A, and so the answer, by a factor. The factor must be a power of two, so that A stays exact.
func (p *Problem) ScaleA(factor float32) {
	for i := range p.A {
		p.A[i] *= factor
	}
	for i := range p.Product {
		p.Product[i] *= float64(factor)
		p.Magnitude[i] *= float64(factor)
	}
}

// Upload copies the operands to new buffers, which are freed when the test ends. Each operand starts skew bytes past
// an aligned address, rounded up to a whole element. If beta is zero, C's elements are NaN, so that a kernel that
// reads them gives a wrong answer.
func (p *Problem) Upload(t testing.TB, stream *device.Stream, skew int, alpha, beta float32) device.Operands {
	t.Helper()
	alloc := func(bytes int) (device.Buffer, error) { return Alloc(t, stream, bytes), nil }
	o, err := p.Place(stream, alloc, skew, alpha, beta)
	OK(t, err)
	return o
}

// Place is like [Problem.Upload], but gets each buffer from alloc. Each operand ends exactly where its buffer does.
func (p *Problem) Place(
	stream *device.Stream, alloc func(bytes int) (device.Buffer, error), skew int, alpha, beta float32,
) (device.Operands, error) {
	s := p.Shape
	c := slices.Clone(p.C)
	if beta == 0 {
		forEachElement(s.C(), func(_, offset int) { c[offset] = float32(math.NaN()) })
	}

	// The operands are listed here because package operand cannot be imported: its own tests import this package.
	o := device.Operands{}.Scaled(alpha, beta)
	for _, operand := range []struct {
		buffer *device.Buffer
		values []float32
		layout gemm.Layout
	}{
		{&o.A, p.A, s.A()},
		{&o.B, p.B, s.B()},
		{&o.C, c, s.C()},
		{&o.Bias, p.Bias, s.Bias()},
	} {
		data := make([]byte, operand.layout.Bytes())
		for i, x := range operand.values {
			element.Store(operand.layout.Type, data, i, x)
		}

		elementBytes := operand.layout.Type.Size()
		start := (skew + elementBytes - 1) / elementBytes * elementBytes
		memory, err := alloc(start + len(data))
		if err != nil {
			return o, err
		}
		*operand.buffer = memory.Slice(start, start+len(data))
		if err := stream.Upload(*operand.buffer, data); err != nil {
			return o, err
		}
	}
	return o, nil
}
