// Package cpu offers the host device's candidates. Each runs every valid shape.
package cpu

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/element"
)

// method adds a·b to c. All three are packed: a is m×k, and b is k×n, or n×k if wantsTransB.
type method struct {
	name        string
	wantsTransB bool
	multiply    func(m, n, k int, a, b, c []float32)
}

var methods = []method{
	{"gonum", false, func(m, n, k int, a, b, c []float32) {
		gonum.Implementation{}.Sgemm(blas.NoTrans, blas.NoTrans, m, n, k, 1, a, k, b, n, 1, c, n)
	}},
	{"axpy", false, func(m, n, k int, a, b, c []float32) {
		for i := range m {
			for p, x := range a[i*k:][:k] {
				gonum.Implementation{}.Saxpy(n, x, b[p*n:], 1, c[i*n:], 1)
			}
		}
	}},
	{"dot", true, func(m, n, k int, a, b, c []float32) {
		for i := range m {
			for j := range n {
				c[i*n+j] += gonum.Implementation{}.Sdot(k, a[i*k:], 1, b[j*k:], 1)
			}
		}
	}},
}

// Spec describes the family to the registry.
var Spec = family.Spec{
	Name:     "cpu",
	Host:     true,
	Fallback: true,
	Reusable: true,
	Accepts:  family.Dense,
	Version:  func(family.Target) (string, error) { return "1", nil },
	Open:     func(family.Config) (family.Provider, error) { return family.Provider{Offer: offer, Build: build}, nil },
}

func offer(gemm.Shape) ([]candidates.Candidate, error) {
	var offers []candidates.Candidate
	for _, m := range methods {
		offers = append(offers, candidates.Candidate{Name: m.name})
	}
	return offers, nil
}

func build(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	i := slices.IndexFunc(methods, func(m method) bool { return m.name == c.Name })
	if i < 0 {
		return candidates.Kernel{}, errors.New("there is no CPU kernel " + c.Name)
	}
	return candidates.Kernel{Launch: func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
		methods[i].run(shape, o)
		return nil
	}}, nil
}

func (m method) run(s gemm.Shape, o device.Operands) {
	bias := widen(o.Bias, s.Bias(), 0, false)
	out, data := s.C(), o.C.Bytes()
	for batch := range out.Batch {
		product := make([]float32, s.M*s.N)
		if s.K > 0 {
			a, b := widen(o.A, s.A(), batch, s.TransA), widen(o.B, s.B(), batch, s.TransB != m.wantsTransB)
			m.multiply(s.M, s.N, s.K, a, b, product)
		}
		for i, x := range product {
			row, col := i/s.N, i%s.N
			at := batch*out.Stride + row*out.LD + col
			x *= o.Alpha()
			if o.Beta() != 0 {
				x += o.Beta() * element.Load(out.Type, data, at)
			}
			if s.Epilogue.HasBias() {
				x += bias[col]
			}
			element.Store(out.Type, data, at, activate(s.Epilogue, x))
		}
	}
}

// widen returns one matrix of a batch as packed FP32.
func widen(b device.Buffer, l gemm.Layout, batch int, transpose bool) []float32 {
	packed, data := make([]float32, l.Rows*l.Cols), b.Bytes()
	rowStep, colStep := l.Cols, 1
	if transpose {
		rowStep, colStep = 1, l.Rows
	}
	for row := range l.Rows {
		for col := range l.Cols {
			packed[row*rowStep+col*colStep] = element.Load(l.Type, data, batch*l.Stride+row*l.LD+col)
		}
	}
	return packed
}

func activate(e gemm.Epilogue, x float32) float32 {
	switch e.Activation() {
	case gemm.ReLU:
		return max(x, 0)
	case gemm.GELU:
		inner := math.Sqrt(2/math.Pi) * float64(x+0.044715*x*x*x)
		return 0.5 * x * float32(1+math.Tanh(inner))
	default:
		return x
	}
}
