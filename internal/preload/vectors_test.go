package preload

import (
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
)

// spellings returns every call that multiplies a contiguous token by contiguous weights, which are N×K if byOutput is
// set and otherwise K×N. The value says whether the token is the call's A.
func spellings(n, k int, byOutput bool) map[Call]bool {
	type spelling struct {
		Matrix
		trans int
	}
	// ways returns the descriptions of a contiguous rows×cols operand.
	ways := func(rows, cols int, rowMajor bool) (all []spelling) {
		bf16 := linear(gemm.BF16, 1, 1, 1).A.Type
		if isVector := rows == 1 || cols == 1; rowMajor || isVector {
			all = append(all, spelling{Matrix{bf16, orderRow, rows, cols, cols, 0}, 0}, spelling{Matrix{bf16, orderColumn, cols, rows, cols, 0}, 1})
		}
		if isVector := rows == 1 || cols == 1; !rowMajor || isVector {
			all = append(all, spelling{Matrix{bf16, orderColumn, rows, cols, rows, 0}, 0}, spelling{Matrix{bf16, orderRow, cols, rows, rows, 0}, 1})
		}
		return all
	}

	calls := map[Call]bool{}
	add := func(as, bs, ds []spelling, tokenIsA bool) {
		for _, a := range as {
			for _, b := range bs {
				for _, d := range ds {
					call := linear(gemm.BF16, 1, n, k)
					call.A, call.TransA, call.B, call.TransB, call.D = a.Matrix, a.trans, b.Matrix, b.trans, d.Matrix
					if d.trans == 0 {
						calls[call] = tokenIsA
					}
				}
			}
		}
	}
	add(ways(1, k, true), ways(k, n, !byOutput), ways(1, n, true), true)
	add(ways(n, k, byOutput), ways(k, 1, true), ways(n, 1, true), false)
	return calls
}

func TestOneTokenGetsTheLayoutOfManyHoweverItIsWritten(t *testing.T) {
	const n, k = 24, 40
	for _, byOutput := range []bool{false, true} {
		calls := spellings(n, k, byOutput)
		if len(calls) != 32 {
			t.Fatalf("there are %d spellings", len(calls))
		}
		for call, tokenIsA := range calls {
			translated, err := call.translate("")
			ok(t, err)
			got := translated.withUsualVectors()

			want := gemm.Shape{M: 1, N: n, K: k, Type: gemm.BF16, TransB: byOutput}
			if tokenIsB := tokenIsA == got.swapsOperands; tokenIsB {
				want.M, want.N, want.TransB = n, 1, true
				if !byOutput {
					t.Errorf("%+v has its K×N weights as A", call)
				}
			}
			if got.shape != want.Canonical() {
				t.Errorf("%+v became %v, want %v", call, got.shape, want)
			}
		}
	}
}

func TestOnlyContiguousVectorsAreDescribedAnew(t *testing.T) {
	for key, wantKey := range map[string]string{
		"1x24x40:tt:lda=100":                    "1x24x40:tt:lda=100", // one token of a transposed batch
		"100x24x40:tn":                          "100x24x40:tn",
		"100x1x40:nn":                           "100x1x40:nt", // a layer with one output
		"100x24x1:tn":                           "100x24x1:nt",
		"24x1x40:tt:ldc=8":                      "24x1x40:tt:ldc=8",
		"24x1x40:tt:epilogue=bias":              "24x1x40:tt:epilogue=bias",
		"1x24x40:tt:batch=3:stride_a=64":        "1x24x40:nt:batch=3:stride_a=64",
		"24x1x40:tn:batch=3:stride_a=broadcast": "1x24x40:nn:batch=3:stride_b=broadcast",
	} {
		shape, err := gemm.Parse(key)
		ok(t, err)
		want, err := gemm.Parse(wantKey)
		ok(t, err)
		if got := (translation{shape: shape.Canonical()}).withUsualVectors().shape; got != want.Canonical() {
			t.Errorf("%s became %v, want %s", key, got, wantKey)
		}
	}
}
