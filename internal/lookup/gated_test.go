package lookup

import (
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

// C has N/2 columns, so its rows can end unaligned although N is aligned.
func TestTheEndOfAGatedShapesBucketKeepsTheAlignmentOfC(t *testing.T) {
	for n, want := range map[int]int{992: 1024, 1000: 1016, 1004: 1022} {
		shape := gemm.Shape{M: 5, N: n, K: 64, Type: gemm.BF16, TransB: true, Epilogue: gemm.SwiGLU}.Canonical()
		if end := BucketEnd(shape); end.M != 8 || end.N != want || !Lends(end, shape) {
			t.Errorf("the bucket of %v ends at %v, want N = %d", shape, end, want)
		}
	}
}
