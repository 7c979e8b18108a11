package element_test

import (
	"math"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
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
		if got := element.Round(test.t, test.x); got != test.want {
			t.Errorf("%g as %v is %g, want %g", test.x, test.t, got, test.want)
		}
	}
}

func TestEveryNaNStaysOne(t *testing.T) {
	for _, bits := range []uint32{0x7f800001, 0x7fffffff, 0xffffffff} {
		if got := element.Round(gemm.BF16, math.Float32frombits(bits)); !math.IsNaN(float64(got)) {
			t.Errorf("%#x became %g", bits, got)
		}
	}
}

func TestEveryRowAgreesWithItsStoredType(t *testing.T) {
	for elementType, row := range element.All[gemm.Type]() {
		stored := element.Of(elementType.Stored())
		if row.Bits != stored.Bits || row.KernelCode != stored.KernelCode || row.CUDAType != stored.CUDAType {
			t.Errorf("%v is %+v, but is stored as %+v", elementType, row, stored)
		}
		// The second of two elements ends exactly where the buffer does.
		data := make([]byte, 2*row.Bits/8)
		element.Store(elementType, data, 1, -1.5)
		if first, second := element.Load(elementType, data, 0), element.Load(elementType, data, 1); first != 0 || second != -1.5 {
			t.Errorf("%v holds %g and %g, want 0 and -1.5", elementType, first, second)
		}
	}
}

func TestAnUnknownTypeNeverPassesForFP32(t *testing.T) {
	for _, unknown := range []gemm.Type{0, 254, 255} {
		if _, known := element.Lookup(unknown); known || unknown.Size() != 0 || unknown.Bits() != 0 {
			t.Errorf("%v is known, or has a size", unknown)
		}
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%v was converted", unknown)
				}
			}()
			element.Round(unknown, 1)
		}()
	}
}
