package cpu

import (
	"math"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/hostmem"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// method is one way to multiply FP32 matrices on the CPU.
type method struct {
	name string
	// multiply adds a·b to c. All three are row-major and have no padding: a is m×k, b is k×n and c is m×n.
	multiply func(m, n, k int, a, b, c []float32)
	// wantsTransB says that multiply takes b transposed, as n×k.
	wantsTransB bool
}

// methods are the family's candidates, in the order in which they are offered.
var methods = []method{
	{name: "gonum", multiply: multiplyBySgemm},
	{name: inOrder, multiply: multiplyByAxpy},
	{name: "dot", multiply: multiplyByDot, wantsTransB: true},
}

func multiplyBySgemm(m, n, k int, a, b, c []float32) {
	const alpha, beta = 1, 1
	gonum.Implementation{}.Sgemm(blas.NoTrans, blas.NoTrans, m, n, k, alpha, a, k, b, n, beta, c, n)
}

// multiplyByAxpy adds a multiple of each row of b to each row of c.
func multiplyByAxpy(m, n, k int, a, b, c []float32) {
	for i := range m {
		rowOfA := a[i*k:][:k]
		for p, factor := range rowOfA {
			gonum.Implementation{}.Saxpy(n, factor, b[p*n:], 1, c[i*n:], 1)
		}
	}
}

// multiplyByDot adds to each element of c the dot product of a row of a and a row of the transposed b.
func multiplyByDot(m, n, k int, a, b, c []float32) {
	for i := range m {
		for j := range n {
			c[i*n+j] += gonum.Implementation{}.Sdot(k, a[i*k:], 1, b[j*k:], 1)
		}
	}
}

// run computes one part of a GEMM. For each matrix of the batch, it converts A and B to FP32, scales them if they
// are FP8, multiplies them, and applies the epilogue.
func (m method) run(part operand.Part) error {
	s, o := part.Shape, part.Operands
	scratch, free, err := hostmem.Make[float32](s.M*s.K + s.K*s.N + s.M*s.N + s.N)
	if err != nil {
		return err
	}
	defer free()
	take := func(n int) (taken []float32) {
		taken, scratch = scratch[:n], scratch[n:]
		return taken
	}
	a, b, product, bias := take(s.M*s.K), take(s.K*s.N), take(s.M*s.N), take(s.N)

	packAsF32(bias, o.Bias, s.Bias(), 0, false)
	for batch := range s.C().Batch {
		clear(product)
		if s.K > 0 {
			packAsF32(a, o.A, s.A(), batch, s.TransA)
			packAsF32(b, o.B, s.B(), batch, s.TransB != m.wantsTransB)
			if s.Type.HasScales() {
				applyScales(a, o.ScaleA, part.ScalesOfA, batch, s.K, true)
				applyScales(b, o.ScaleB, part.ScalesOfB, batch, s.K, m.wantsTransB)
			}
			m.multiply(s.M, s.N, s.K, a, b, product)
		}
		storeResult(s, o, batch, product, bias)
	}
	return nil
}

// packAsF32 stores one matrix of a batch in packed, as FP32 with no padding, and transposes it if asked to.
func packAsF32(packed []float32, b device.Buffer, l gemm.Layout, batch int, transpose bool) {
	rowStep, colStep := l.Cols, 1
	if transpose {
		rowStep, colStep = 1, l.Rows
	}

	data := b.Bytes()
	for row := range l.Rows {
		for col := range l.Cols {
			packed[row*rowStep+col*colStep] = element.Load(l.Type, data, batch*l.Stride+row*l.LD+col)
		}
	}
}

// applyScales multiplies each element of a packed matrix by its scale. If alongK is set, the matrix has k columns,
// and otherwise it has k rows.
func applyScales(matrix []float32, scales device.Buffer, steps operand.Steps, batch, k int, alongK bool) {
	outerSize := len(matrix) / k
	for i := range matrix {
		outer, depth := i%outerSize, i/outerSize
		if alongK {
			outer, depth = i/k, i%k
		}
		matrix[i] *= element.Load(gemm.F32, scales.Bytes(), steps.Offset(batch, outer, depth))
	}
}

// storeResult sets one matrix of C to activation(alpha·product + beta·C + bias).
func storeResult(s gemm.Shape, o device.Operands, batch int, product, bias []float32) {
	layout := s.C()
	for row := range layout.Rows {
		sum := func(col int) float32 {
			x := o.Alpha() * product[row*s.N+col]
			if o.Beta() != 0 {
				x += o.Beta() * element.Load(layout.Type, o.Addend().Bytes(), batch*layout.Stride+row*layout.LD+col)
			}
			if s.Epilogue.HasBias() {
				x += bias[col]
			}
			return x
		}
		for col := range layout.Cols {
			x := Activate(s.Epilogue, sum(col))
			if s.Epilogue.Gated() {
				x *= sum(layout.Cols + col)
			}
			element.Store(layout.Type, o.C.Bytes(), batch*layout.Stride+row*layout.LD+col, x)
		}
	}
}

// Activate applies an epilogue's activation to x, which for SwiGLU is the gate. GELU is its tanh approximation.
func Activate(e gemm.Epilogue, x float32) float32 {
	switch e.Activation() {
	case gemm.ReLU:
		return max(x, 0)
	case gemm.GELU:
		const cubicCoefficient = 0.044715
		inner := math.Sqrt(2/math.Pi) * float64(x+cubicCoefficient*x*x*x)
		return 0.5 * x * float32(1+math.Tanh(inner))
	case gemm.SiLU, gemm.SwiGLU:
		return x / float32(1+math.Exp(-float64(x)))
	default:
		return x
	}
}
