package rig

import (
	"context"
	"hash/crc32"
	"iter"
	"math"
	"math/rand/v2"
	"time"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// host is the instruments of the host device. It computes in FP64.
type host struct{}

// A CPU always has other work, so only a gross spread says anything.
func (host) NoiseLimit() float64 { return 2 }
func (host) calibrate() error    { return nil }
func (host) quiet() error        { return nil }
func (host) close() error        { return nil }

// elements yields the packed index and the offset of each element.
func elements(l gemm.Layout) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for i := range l.Batch * l.Rows * l.Cols {
			line := i / l.Cols
			if !yield(i, line/l.Rows*l.Stride+line%l.Rows*l.LD+i%l.Cols) {
				return
			}
		}
	}
}

// normals returns a function from an offset to its standard normal value.
func normals(seed uint64) func(offset int) float32 {
	source := rand.NewPCG(0, 0)
	random := rand.New(source)
	return func(offset int) float32 {
		const spread = 0x9e3779b97f4a7c15
		source.Seed(seed, uint64(offset)*spread)
		return float32(random.NormFloat64())
	}
}

func (host) randomize(ctx context.Context, b device.Buffer, l gemm.Layout, seed uint64, deviation float32) error {
	normal, data := normals(seed), b.Bytes()
	for i, offset := range elements(l) {
		if i%(1<<16) == 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		element.Store(l.Type, data, offset, deviation*normal(offset))
	}
	return nil
}

func (host) reference(ctx context.Context, s gemm.Shape, o device.Operands, product device.Buffer) error {
	// line reads a row of op(A) or a column of op(B).
	line := func(dst []float64, b device.Buffer, l gemm.Layout, batch, i int, isStoredRow bool) {
		start, step := batch*l.Stride+i*l.LD, 1
		if !isStoredRow {
			start, step = batch*l.Stride+i, l.LD
		}
		for p := range dst {
			dst[p] = float64(element.Load(l.Type, b.Bytes(), start+p*step))
		}
	}
	row, columns := make([]float64, s.K), make([]float64, s.N*s.K)
	for batch := range s.C().Batch {
		for j := range s.N {
			line(columns[j*s.K:][:s.K], o.B, s.B(), batch, j, s.TransB)
		}
		for i := range s.M {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			line(row, o.A, s.A(), batch, i, !s.TransA)
			for j := range s.N {
				var sum float64
				for p, x := range columns[j*s.K:][:s.K] {
					sum += row[p] * x
				}
				element.Store(gemm.F32, product.Bytes(), (batch*s.M+i)*s.N+j, float32(sum))
			}
		}
	}
	return nil
}

func (host) compare(c comparison) (findings, error) {
	var found findings
	l, o, data, normal := c.shape.C(), c.operands, c.operands.C.Bytes(), normals(seedOf(operand.C))
	for i, offset := range elements(l) {
		product := float64(o.Alpha()) * float64(element.Load(gemm.F32, c.product.Bytes(), i))
		var old, bias float64
		if o.Beta() != 0 {
			old = float64(o.Beta()) * float64(element.Round(l.Type, normal(offset)))
		}
		if c.shape.Epilogue.HasBias() {
			bias = float64(element.Load(l.Type, o.Bias.Bytes(), i%l.Cols))
		}
		got, want := element.Load(l.Type, data, offset), activate(c.shape.Epilogue, product+old+bias)
		allowed := float64(c.tolerance.absolute) + float64(c.tolerance.relative)*(math.Abs(product)+math.Abs(old)+math.Abs(bias))
		if within := math.Abs(float64(got)-want) <= allowed; !within { // false for NaN
			if found.Wrong++; found.Wrong == 1 {
				found.Example, found.Got, found.Want = uint64(i), got, float32(want)
			}
		}
		for b := range l.Type.Size() {
			data[offset*l.Type.Size()+b] = poison
		}
	}
	for _, b := range c.guarded.Bytes() {
		if b != poison {
			found.Strays++
		}
	}
	return found, nil
}

func activate(e gemm.Epilogue, x float64) float64 {
	switch e.Activation() {
	case gemm.ReLU:
		return max(x, 0)
	case gemm.GELU: // the tanh form, written as a sigmoid
		return x / (1 + math.Exp(-math.Sqrt(8/math.Pi)*x*(1+0.044715*x*x)))
	case gemm.None:
		return x
	default:
		panic("rig: the reference has no activation " + e.String())
	}
}

func (host) digest(buffers ...device.Buffer) (uint64, error) {
	var sum uint32
	for _, b := range buffers {
		sum = crc32.Update(sum, crc32.IEEETable, b.Bytes())
	}
	return uint64(sum), nil
}

// time returns the quickest launch, because the scheduler's interruptions only ever add time.
func (host) time(n int, _ bool, launch func() error) (time.Duration, error) {
	quickest := time.Duration(math.MaxInt64)
	for range n {
		start := time.Now()
		if err := launch(); err != nil {
			return 0, err
		}
		quickest = min(quickest, time.Since(start))
	}
	return max(quickest, time.Nanosecond), nil
}

func (host) space() error { return nil }

// Every CPU candidate leaves the cache alike, so rotating the operands is enough.
func (host) sweepBytes() int           { return 0 }
func (host) sweep(device.Buffer) error { return nil }
