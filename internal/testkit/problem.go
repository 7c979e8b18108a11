package testkit

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
)

// padding fills the gaps between C's rows, which a GEMM must leave alone.
const padding = 96

// Problem is a GEMM on random data, with its answer in FP64. It shares no arithmetic with the
// engine's kernels or its reference.
type Problem struct {
	Shape gemm.Shape
	// A, B, C and Bias are the operands as stored, each value exact in its type.
	A, B, C, Bias []float32
	// Product is op(A)·op(B), packed, and Magnitude the same sum over absolute values.
	Product, Magnitude []float64
}

// NewProblem returns the same problem for the same shape.
func NewProblem(s gemm.Shape) *Problem {
	random := rand.New(rand.NewPCG(uint64(s.M), uint64(s.N)))
	fill := func(l gemm.Layout, deviation, gap float64) []float32 {
		values := make([]float32, l.Span())
		for i := range values {
			values[i] = float32(gap)
		}
		each(l, func(_, at int) { values[at] = element.Round(l.Type, float32(deviation*random.NormFloat64())) })
		return values
	}
	p := &Problem{
		Shape: s,
		A:     fill(s.A(), 1, math.NaN()), B: fill(s.B(), 1/math.Sqrt(float64(s.K+1)), math.NaN()),
		C: fill(s.C(), 1, padding), Bias: fill(s.Bias(), 1, 0),
	}
	a, b := s.A(), s.B()
	each(s.C(), func(i, _ int) {
		batch, row, col := i/s.N/s.M, i/s.N%s.M, i%s.N
		var sum, magnitude float64
		for k := range s.K {
			x, y := row*a.LD+k, k*b.LD+col
			if s.TransA {
				x = k*a.LD + row
			}
			if s.TransB {
				y = col*b.LD + k
			}
			term := float64(p.A[batch*a.Stride+x]) * float64(p.B[batch*b.Stride+y])
			sum, magnitude = sum+term, magnitude+math.Abs(term)
		}
		p.Product, p.Magnitude = append(p.Product, sum), append(p.Magnitude, magnitude)
	})
	return p
}

// ScaleA multiplies A, and so the answer, by a power of two.
func (p *Problem) ScaleA(factor float32) {
	for i := range p.A {
		p.A[i] *= factor
	}
	for i := range p.Product {
		p.Product[i] *= float64(factor)
		p.Magnitude[i] *= float64(factor)
	}
}

// each visits the packed index and the offset of every element.
func each(l gemm.Layout, visit func(i, at int)) {
	for batch := range l.Batch {
		for row := range l.Rows {
			for col := range l.Cols {
				visit((batch*l.Rows+row)*l.Cols+col, batch*l.Stride+row*l.LD+col)
			}
		}
	}
}

// Upload returns the operands on a device, each that many bytes past an aligned address.
// With beta zero, C's elements are NaN.
func (p *Problem) Upload(t testing.TB, stream *device.Stream, skew int, alpha, beta float32) device.Operands {
	t.Helper()
	o, err := p.Place(stream, func(bytes int) (device.Buffer, error) { return Alloc(t, stream, bytes), nil }, skew, alpha, beta)
	OK(t, err)
	return o
}

// Place is Upload into memory of the caller's choosing. Each operand ends where its memory does.
func (p *Problem) Place(stream *device.Stream, alloc func(int) (device.Buffer, error), skew int, alpha, beta float32) (device.Operands, error) {
	s, c := p.Shape, append([]float32(nil), p.C...)
	if beta == 0 {
		each(s.C(), func(_, at int) { c[at] = float32(math.NaN()) })
	}
	o := device.Operands{}.Scaled(alpha, beta)
	for _, operand := range []struct {
		buffer *device.Buffer
		values []float32
		gemm.Layout
	}{{&o.A, p.A, s.A()}, {&o.B, p.B, s.B()}, {&o.C, c, s.C()}, {&o.Bias, p.Bias, s.Bias()}} {
		data, size := make([]byte, operand.Bytes()), operand.Type.Size()
		for i, x := range operand.values {
			element.Store(operand.Type, data, i, x)
		}
		start := (skew + size - 1) / size * size
		memory, err := alloc(start + len(data))
		if *operand.buffer = memory.Slice(start, start+len(data)); err == nil {
			err = stream.Upload(*operand.buffer, data)
		}
		if err != nil {
			return o, err
		}
	}
	return o, nil
}

// Result is what a GEMM left in C.
type Result struct {
	Values []float32
	// Error is ‖got − want‖ / ‖want‖.
	Error float64
}

// Verify downloads C, and returns an error if any element is off or any padding has changed.
func (p *Problem) Verify(stream *device.Stream, o device.Operands) (Result, error) {
	s := p.Shape
	got, err := device.DownloadFloats(stream, s.C().Type, o.C)
	if err != nil {
		return Result{}, err
	}
	rounding := map[gemm.Type]float64{gemm.BF16: 0x1p-7, gemm.F16: 0x1p-10, gemm.F32: 0x1p-20}[s.C().Type]
	summing := map[gemm.Type]float64{gemm.BF16: 0x1p-18, gemm.F16: 0x1p-18, gemm.F32: 0x1p-20, gemm.TF32: 0x1p-9}[s.Type]
	if s.Epilogue.Activation() == gemm.GELU {
		rounding += 0x1p-16 // the hardware's tanh
	}
	alpha, beta := float64(o.Alpha()), float64(o.Beta())

	var off, size float64
	rest := append([]float32(nil), got...)
	each(s.C(), func(i, at int) {
		terms := []float64{alpha * p.Product[i], beta * float64(p.C[at]), 0}
		if s.Epilogue.HasBias() {
			terms[2] = float64(p.Bias[i%s.N])
		}
		want := activate(s.Epilogue, terms[0]+terms[1]+terms[2])
		allowed := 1e-7 + summing*math.Abs(alpha)*p.Magnitude[i] + rounding*(math.Abs(terms[0])+math.Abs(terms[1])+math.Abs(terms[2]))
		miss := math.Abs(float64(got[at]) - want)
		if within := miss <= allowed; !within && err == nil {
			err = fmt.Errorf("%v, alpha %g, beta %g: element %d is %g, want %g ± %.2g", s, alpha, beta, i, got[at], want, allowed)
		}
		off, size, rest[at] = off+miss*miss, size+want*want, padding
	})
	for at, x := range rest {
		if x != padding && err == nil {
			err = fmt.Errorf("%v: the padding at offset %d became %g", s, at, x)
		}
	}
	return Result{got, math.Sqrt(off / size)}, err
}

func activate(e gemm.Epilogue, x float64) float64 {
	if e.Activation() == gemm.GELU {
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	}
	if e.Activation() == gemm.ReLU && x < 0 {
		return 0
	}
	return x
}
