package rig

import (
	"context"
	"fmt"
	"hash/crc32"
	"iter"
	"math"
	"math/rand/v2"
	"time"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/hostmem"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/stopwatch"
)

// hostOps implements [deviceOps] for the host device. Its reference and its comparison compute in FP64.
type hostOps struct{}

// elements yields two numbers for each element of a layout: its index if the matrices were packed, and its offset
// in the buffer.
func elements(l gemm.Layout) iter.Seq2[int, int] {
	return func(yield func(index, offset int) bool) {
		for index := range l.Batch * l.Rows * l.Cols {
			batch, row, col := index/l.Cols/l.Rows, index/l.Cols%l.Rows, index%l.Cols
			if !yield(index, batch*l.Stride+row*l.LD+col) {
				return
			}
		}
	}
}

// normals returns a function that maps an offset to a standard normal value. The value depends only on the seed
// and the offset, so a comparison can recompute what C held and needs no copy of it.
func normals(seed uint64) func(offset int) float32 {
	const goldenRatio = 0x9e3779b97f4a7c15 // 2⁶⁴/φ, which sends neighbouring offsets far apart
	source := rand.NewPCG(0, 0)
	random := rand.New(source)
	return func(offset int) float32 {
		source.Seed(seed, uint64(offset)*goldenRatio)
		return float32(random.NormFloat64())
	}
}

func (hostOps) randomize(ctx context.Context, b device.Buffer, l gemm.Layout, seed uint64, values distribution) error {
	const elementsPerContextCheck = 1 << 16
	normal := normals(seed)
	data := b.Bytes()
	for index, offset := range elements(l) {
		if index%elementsPerContextCheck == 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		element.Store(l.Type, data, offset, values.mean+values.deviation*normal(offset))
	}
	return nil
}

func (hostOps) reference(ctx context.Context, p *pacer, parts []operand.Part, product device.Buffer) error {
	for _, part := range parts {
		if err := multiplyInF64(ctx, p, part, productOf(part, product)); err != nil {
			return err
		}
	}
	return nil
}

func multiplyInF64(ctx context.Context, p *pacer, part operand.Part, product device.Buffer) error {
	s, o := part.Shape, part.Operands
	vectors, free, err := hostmem.Make[float64](s.K + s.N*s.K)
	if err != nil {
		return fmt.Errorf("computing the reference: %w", err)
	}
	defer free()
	rowOfA, columnsOfB := vectors[:s.K], vectors[s.K:]
	columnOfB := func(j int) []float64 { return columnsOfB[j*s.K:][:s.K] }

	for batch := range s.C().Batch {
		for j := range s.N {
			loadVector(columnOfB(j), o.B, s.B(), batch, j, s.TransB)
			scaleVector(columnOfB(j), o.ScaleB, part.ScalesOfB, batch, j)
		}
		for i := range s.M {
			if err := p.yield(ctx); err != nil {
				return err
			}
			loadVector(rowOfA, o.A, s.A(), batch, i, !s.TransA)
			scaleVector(rowOfA, o.ScaleA, part.ScalesOfA, batch, i)
			for j := range s.N {
				var sum float64
				for k, b := range columnOfB(j) {
					sum += rowOfA[k] * b
				}
				element.Store(gemm.F32, product.Bytes(), (batch*s.M+i)*s.N+j, float32(sum))
			}
		}
	}
	return nil
}

// loadVector fills dst from one matrix of a batch. It reads stored row i if isStoredRow is set, and stored column i
// otherwise.
func loadVector(dst []float64, b device.Buffer, l gemm.Layout, batch, i int, isStoredRow bool) {
	start, step := batch*l.Stride+i*l.LD, 1
	if !isStoredRow {
		start, step = batch*l.Stride+i, l.LD
	}
	for k := range dst {
		dst[k] = float64(element.Load(l.Type, b.Bytes(), start+k*step))
	}
}

// scaleVector multiplies row i of A, or column i of B, by its scales. It does nothing if there are none.
func scaleVector(vector []float64, scales device.Buffer, steps operand.Steps, batch, i int) {
	if scales.Len() == 0 {
		return
	}
	for k := range vector {
		vector[k] *= float64(element.Load(gemm.F32, scales.Bytes(), steps.Offset(batch, i, k)))
	}
}

func (hostOps) compare(c comparison) (findings, error) {
	var found findings
	for _, part := range c.parts {
		found.compareOnHost(c, part)
	}

	// Every element of C has been poisoned, so any other value was written out of bounds.
	for _, b := range c.cWithGuards.Bytes() {
		if b != poison {
			found.OutOfBounds++
		}
	}
	return found, nil
}

// compareOnHost adds one part's wrong elements to the findings, and poisons the part.
func (f *findings) compareOnHost(c comparison, part operand.Part) {
	layout := part.Shape.C()
	data := part.Operands.C.Bytes()
	oldC := normals(seedOfC(part))
	for packed, offset := range elements(layout) {
		col := packed % layout.Cols
		index := part.FirstOfProduct + packed/layout.Cols*part.Shape.N + col

		// sumAt returns the input of the activation, some columns to the right, and the error that it may have.
		sumAt := func(right int) (sum, allowed float64) {
			product := float64(part.Operands.Alpha()) * float64(element.Load(gemm.F32, c.product.Bytes(), index+right))
			var old, bias float64
			if beta := part.Operands.Beta(); beta != 0 {
				old = float64(beta) * float64(element.Round(layout.Type, oldC(offset)))
			}
			if part.Shape.Epilogue.HasBias() {
				bias = float64(element.Load(layout.Type, part.Operands.Bias.Bytes(), col+right))
			}
			magnitude := math.Abs(product) + math.Abs(old) + math.Abs(bias)
			return product + old + bias, float64(c.tolerance.absolute) + float64(c.tolerance.relative)*magnitude
		}
		sum, allowed := sumAt(0)
		want := activate(part.Shape.Epilogue, sum)
		if part.Shape.Epilogue.Gated() {
			up, allowedInUp := sumAt(layout.Cols)
			allowed = maxSiLUSlope*allowed*(math.Abs(up)+allowedInUp) + math.Abs(want)*allowedInUp
			want *= up
		}

		got := element.Load(layout.Type, data, offset)
		correct := math.Abs(float64(got)-want) <= allowed // false for a NaN too
		if !correct {
			f.Wrong++
			if f.Wrong == 1 {
				f.Example = uint64(index)
				f.Got, f.Want = got, float32(want)
			}
		}

		for b := range layout.Type.Size() {
			data[offset*layout.Type.Size()+b] = poison
		}
	}
}

// activate applies an epilogue's activation function to x.
func activate(e gemm.Epilogue, x float64) float64 {
	switch e.Activation() {
	case gemm.ReLU:
		return max(x, 0)
	case gemm.GELU: // the tanh form, written as a sigmoid
		return x / (1 + math.Exp(-math.Sqrt(8/math.Pi)*x*(1+0.044715*x*x)))
	case gemm.SiLU, gemm.SwiGLU:
		return x * (1 + math.Tanh(x/2)) / 2
	case gemm.None:
		return x
	default:
		panic("rig: the reference has no activation " + e.String())
	}
}

func (hostOps) digest(buffers ...device.Buffer) (uint64, error) {
	var sum uint32
	for _, b := range buffers {
		sum = crc32.Update(sum, crc32.IEEETable, b.Bytes())
	}
	return uint64(sum), nil
}

// timeLaunches returns the time of the fastest launch, because the scheduler's interruptions can only add time.
func (hostOps) timeLaunches(ctx context.Context, p *pacer, g group) (time.Duration, error) {
	fastest := time.Duration(math.MaxInt64)
	err := p.undisturbed(ctx, func() error {
		if err := g.flush(); err != nil {
			return err
		}
		for range g.launches {
			took, err := stopwatch.Time(g.launch)
			if err != nil {
				return err
			}
			fastest = min(fastest, took)
		}
		return nil
	})
	return max(fastest, time.Nanosecond), err
}

// The host device has no spacer, and so no overhead to calibrate.
func (hostOps) launchSpacer() error                     { return nil }
func (hostOps) calibrate(context.Context, *pacer) error { return nil }

// Every CPU candidate leaves the cache in the same state, so rotating the operands is enough and no flush is needed.
func (hostOps) flushBytes() int             { return 0 }
func (hostOps) flushL2(device.Buffer) error { return nil }

// A CPU always has other work, so there is nothing to probe for, and only a very wide spread counts as noise.
func (hostOps) probeForOtherWork(context.Context, *pacer) error { return nil }
func (hostOps) needsIdleDevice() bool                           { return false }
func (hostOps) noiseLimits() NoiseLimits                        { return NoiseLimits{Spread: 2} }

func (hostOps) close() error { return nil }
