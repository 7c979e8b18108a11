package testkit

import (
	"encoding/binary"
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
	// ResidualApart makes [Problem.Place] give C's values as the residual, and fill C's elements with NaN.
	ResidualApart bool
	// ScalesOfA and ScalesOfB are empty unless the inputs are FP8.
	ScalesOfA, ScalesOfB []float32
	// Ends is empty unless the shape is grouped. A test may give it any values.
	Ends []int32
	// Product is op(A)·op(B), packed. Magnitude holds the same sums, taken over the terms' absolute values.
	Product, Magnitude []float64

	groups []int // see groupsOfRows
}

// NewProblem returns a problem of the given shape. The same shape always gets the same data.
func NewProblem(s gemm.Shape) *Problem {
	random := rand.New(rand.NewPCG(uint64(s.M), uint64(s.N)))
	p := &Problem{Shape: s}

	// The inputs' padding is NaN, so that a kernel that uses it gives a wrong answer. B is scaled so that each
	// element of the product is about 1.
	p.A, p.ScalesOfA = randomInput(random, s.A(), s.ScalesOfA(), 1)
	p.B, p.ScalesOfB = randomInput(random, s.B(), s.ScalesOfB(), 1/math.Sqrt(float64(s.K+1)))
	p.C = randomOperand(random, s.C(), 1, paddingOfC)
	p.Bias = randomOperand(random, s.Bias(), 1, 0)
	p.Ends = randomEnds(random, s)

	p.Multiply()
	return p
}

// randomInput returns A or B, and its scales if it has any. The scaled elements have about the given standard
// deviation. The elements of an FP8 operand fill its type's range, and its scales all differ.
func randomInput(random *rand.Rand, l, scalesLayout gemm.Layout, deviation float64) (values, scales []float32) {
	if !l.Type.HasScales() {
		return randomOperand(random, l, deviation, math.NaN()), nil
	}
	storedDeviation := float64(element.Of(l.Type).Largest) / 3
	for range scalesLayout.Span() {
		scales = append(scales, float32(deviation/storedDeviation*(0.5+random.Float64())))
	}
	return randomOperand(random, l, storedDeviation, math.NaN()), scales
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

// Multiply computes p.Product and p.Magnitude. A test that changes the inputs, scales or ends calls it again.
func (p *Problem) Multiply() {
	p.Product, p.Magnitude = nil, nil
	s := p.Shape
	a, b := s.A(), s.B()
	scale := p.scaleOfTerm()
	if s.Groups > 0 {
		p.groups = p.groupsOfRows()
	}
	product := s.C()
	product.Cols = s.N
	forEachElement(product, func(index, _ int) {
		batch, row, col := index/s.N/s.M, index/s.N%s.M, index%s.N
		group := p.groupOfC(batch, row)
		matrixOfA, matrixOfB := batch, batch
		if s.GroupsDivideK() {
			matrixOfA, matrixOfB = 0, 0
		} else if s.Groups > 0 {
			matrixOfB = group
		}

		var sum, magnitude float64
		for k := range s.K {
			if group == noGroup || s.GroupsDivideK() && p.groups[k] != group {
				continue
			}
			offsetInA := row*a.LD + k
			if s.TransA {
				offsetInA = k*a.LD + row
			}
			offsetInB := k*b.LD + col
			if s.TransB {
				offsetInB = col*b.LD + k
			}
			term := float64(p.A[matrixOfA*a.Stride+offsetInA]) * float64(p.B[matrixOfB*b.Stride+offsetInB])
			term *= scale(matrixOfA, matrixOfB, row, col, k)
			sum += term
			magnitude += math.Abs(term)
		}
		p.Product = append(p.Product, sum)
		p.Magnitude = append(p.Magnitude, magnitude)
	})
}

// scaleOfTerm returns a function that gives the product of the two scales of one term of a sum.
func (p *Problem) scaleOfTerm() func(matrixOfA, matrixOfB, row, col, k int) float64 {
	s := p.Shape
	if !s.Type.HasScales() {
		return func(_, _, _, _, _ int) float64 { return 1 }
	}
	a, b := s.ScalesOfA(), s.ScalesOfB()
	rowsPerScale, depthOfA := s.ScaleA.Block()
	colsPerScale, depthOfB := s.ScaleB.Block()
	return func(matrixOfA, matrixOfB, row, col, k int) float64 {
		offsetInA := k/depthOfA*a.LD + row/rowsPerScale
		offsetInB := k/depthOfB*b.LD + col/colsPerScale
		if s.TransB {
			offsetInB = col/colsPerScale*b.LD + k/depthOfB
		}
		return float64(p.ScalesOfA[matrixOfA*a.Stride+offsetInA]) * float64(p.ScalesOfB[matrixOfB*b.Stride+offsetInB])
	}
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

// UploadFenced is like [Problem.Upload], but each operand ends at an unmapped page.
func (p *Problem) UploadFenced(f Foreign, stream *device.Stream, alpha, beta float32) device.Operands {
	f.T.Helper()
	o, err := p.Place(stream, func(bytes int) (device.Buffer, error) { return f.AllocFenced(bytes), nil }, 0, alpha, beta)
	OK(f.T, err)
	return o
}

// Place is like [Problem.Upload], but gets each buffer from alloc. Each operand ends exactly where its buffer does.
func (p *Problem) Place(
	stream *device.Stream, alloc func(bytes int) (device.Buffer, error), skew int, alpha, beta float32,
) (device.Operands, error) {
	s := p.Shape
	c := slices.Clone(p.C)
	var residual []float32
	residualLayout := gemm.Layout{Type: s.C().Type}
	if p.ResidualApart {
		residual, residualLayout = p.C, s.C()
	}
	if beta == 0 || p.ResidualApart {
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
		{&o.Residual, residual, residualLayout},
		{&o.Bias, p.Bias, s.Bias()},
		{&o.ScaleA, p.ScalesOfA, s.ScalesOfA()},
		{&o.ScaleB, p.ScalesOfB, s.ScalesOfB()},
		{&o.GroupEnds, nil, s.GroupEnds()},
	} {
		data := make([]byte, operand.layout.Bytes())
		for i, x := range operand.values {
			element.Store(operand.layout.Type, data, i, x)
		}
		if operand.buffer == &o.GroupEnds {
			data, _ = binary.Append(nil, binary.LittleEndian, p.Ends)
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
