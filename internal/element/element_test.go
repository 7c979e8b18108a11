package element

import (
	"math"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

func TestRoundingIsToNearestEven(t *testing.T) {
	for _, test := range []struct {
		t       gemm.Type
		x, want float32
	}{
		{gemm.BF16, 257, 256}, {gemm.BF16, 259, 260}, {gemm.BF16, -257.5, -258},
		{gemm.BF16, math.MaxFloat32, float32(math.Inf(1))},
		{gemm.F16, 2049, 2048}, {gemm.F16, 2051, 2052}, {gemm.F16, 0x1p-24, 0x1p-24},
		{gemm.TF32, 1 + 0x1p-23, 1 + 0x1p-23},
	} {
		if got := Round(test.t, test.x); got != test.want {
			t.Errorf("%g as %v is %g, want %g", test.x, test.t, got, test.want)
		}
	}
}

func TestEveryNaNStaysOne(t *testing.T) {
	for _, bits := range []uint32{0x7f800001, 0x7fffffff, 0xffffffff} {
		if got := Round(gemm.BF16, math.Float32frombits(bits)); !math.IsNaN(float64(got)) {
			t.Errorf("%#x became %g", bits, got)
		}
	}
}
