package testkit

import (
	"fmt"
	"math"
	"slices"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

// These tolerances are deliberately not those in package element, so that the tests judge the engine independently.
var (
	// roundingErrors gives the error of rounding to each output type, relative to the terms of the result.
	roundingErrors = map[gemm.Type]float64{gemm.BF16: 0x1p-7, gemm.F16: 0x1p-10, gemm.F32: 0x1p-20}
	// summingErrors gives the error of summing the products of each input type, relative to [Problem.Magnitude].
	summingErrors = map[gemm.Type]float64{
		gemm.BF16: 0x1p-18, gemm.F16: 0x1p-18, gemm.F32: 0x1p-20, gemm.TF32: 0x1p-9, gemm.E4M3: 0x1p-10, gemm.E5M2: 0x1p-10,
	}
)

const (
	// tanhError is the relative error that the hardware's tanh adds to GELU.
	tanhError = 0x1p-16
	// steepestSiLU bounds the slope of SiLU.
	steepestSiLU = 1.1
	// absoluteError is allowed for every element, however small its terms are.
	absoluteError = 1e-7
)

// Result is what a GEMM left in C.
type Result struct {
	// Values holds C as it lies in memory, padding included. The rows of no group read as padding.
	Values []float32
	// Error is the relative error of the whole result, ‖got − want‖ / ‖want‖.
	Error float64
}

// Verify downloads C and compares it with the problem's answer. It returns an error if any element is outside the
// tolerance, if any padding has changed, or if there is no tolerance for one of the shape's element types.
func (p *Problem) Verify(stream *device.Stream, o device.Operands) (Result, error) {
	s := p.Shape
	rounding, summing, err := tolerances(s)
	if err != nil {
		return Result{}, err
	}
	got, err := device.DownloadFloats(stream, s.C().Type, o.C)
	if err != nil {
		return Result{}, err
	}

	alpha, beta := float64(o.Alpha()), float64(o.Beta())
	var firstErr error
	var squaredError, squaredNorm float64
	forEachElement(s.C(), func(index, offset int) {
		line, col := index/s.C().Cols, index%s.C().Cols
		group := p.groupOfC(line/s.M, line%s.M)
		if group == noGroup {
			startedAsNaN := beta == 0 || p.ResidualApart
			untouched := got[offset] == p.C[offset] && !startedAsNaN || math.IsNaN(float64(got[offset])) && startedAsNaN
			if !untouched && firstErr == nil {
				firstErr = fmt.Errorf("%v: element %d is in no group, but became %g", s, index, got[offset])
			}
			got[offset] = paddingOfC
			return
		}

		// sumAt returns the input of the activation in one column of the product, and the error that it may have.
		sumAt := func(col int) (sum, allowed float64) {
			product := alpha * p.Product[line*s.N+col]
			old := beta * float64(p.C[offset])
			var bias float64
			if s.Epilogue.HasBias() {
				bias = float64(p.Bias[group*s.N+col])
			}
			terms := math.Abs(product) + math.Abs(old) + math.Abs(bias)
			return product + old + bias, absoluteError + summing*math.Abs(alpha)*p.Magnitude[line*s.N+col] + rounding*terms
		}
		sum, allowed := sumAt(col)
		want := activate(s.Epilogue, sum)
		if s.Epilogue.Gated() {
			up, allowedInUp := sumAt(s.N/2 + col)
			allowed = absoluteError + steepestSiLU*allowed*(math.Abs(up)+allowedInUp) + math.Abs(want)*allowedInUp
			want *= up
		}

		difference := math.Abs(float64(got[offset]) - want)
		correct := difference <= allowed // false for a NaN too
		if !correct && firstErr == nil {
			firstErr = fmt.Errorf("%v, alpha %g, beta %g: element %d is %g, want %g ± %.2g",
				s, alpha, beta, index, got[offset], want, allowed)
		}
		squaredError += difference * difference
		squaredNorm += want * want
	})
	if firstErr == nil {
		firstErr = checkPadding(s, got)
	}
	return Result{Values: got, Error: math.Sqrt(squaredError / squaredNorm)}, firstErr
}

// tolerances returns the relative errors of rounding and of summing that are allowed for a shape.
func tolerances(s gemm.Shape) (rounding, summing float64, err error) {
	rounding, known := roundingErrors[s.C().Type]
	if !known {
		return 0, 0, fmt.Errorf("testkit has no tolerance for the output type %v: add it to roundingErrors", s.C().Type)
	}
	summing, known = summingErrors[s.Type]
	if !known {
		return 0, 0, fmt.Errorf("testkit has no tolerance for the input type %v: add it to summingErrors", s.Type)
	}

	if s.Epilogue.Activation() == gemm.GELU {
		rounding += tanhError
	}
	if a := s.Epilogue.Activation(); a == gemm.SiLU || a == gemm.SwiGLU {
		rounding *= 2 // an unfused kernel rounds before the activation too
	}
	return rounding, summing, nil
}

// checkPadding returns an error if any value between the elements of C has changed.
func checkPadding(s gemm.Shape, c []float32) error {
	// With the elements overwritten, every value should equal the padding.
	values := slices.Clone(c)
	forEachElement(s.C(), func(_, offset int) { values[offset] = paddingOfC })
	for offset, x := range values {
		if x != paddingOfC {
			return fmt.Errorf("%v: the padding at offset %d became %g", s, offset, x)
		}
	}
	return nil
}

// activate applies an epilogue's activation function to x.
func activate(e gemm.Epilogue, x float64) float64 {
	switch e.Activation() {
	case gemm.None:
		return x
	case gemm.ReLU:
		return max(x, 0)
	case gemm.GELU:
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	case gemm.SiLU, gemm.SwiGLU:
		return x / (1 + math.Exp(-x))
	default:
		panic("testkit: there is no reference for the activation " + e.String())
	}
}
