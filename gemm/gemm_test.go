package gemm_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gemmtune/gemmtune/gemm"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

func Example() {
	shape := gemm.Shape{M: 16, N: 4096, K: 1024, Type: gemm.BF16, TransB: true, Epilogue: gemm.Bias}
	fmt.Println(shape, shape.B().Bytes())
	// Output: 16x4096x1024:bf16:nt:epilogue=bias 8388608
}

// shapes are tiny, so that special cases meet often.
var shapes = rapid.Custom(func(t *rapid.T) gemm.Shape {
	upTo := func(most int) int { return rapid.IntRange(0, most).Draw(t, "n") }
	s := gemm.Shape{
		M: upTo(3), N: upTo(3), K: upTo(3), Batch: upTo(3),
		Type: gemm.Type(1 + upTo(5)), Out: gemm.Type(upTo(1)) * gemm.F32, Epilogue: gemm.Epilogue(upTo(5)),
		TransA: upTo(1) == 1, TransB: upTo(1) == 1,
		LDA: upTo(4), LDB: upTo(4), LDC: upTo(9),
		StrideA: upTo(9) - 1, StrideB: upTo(9) - 1, StrideC: upTo(12),
	}
	if s.Type.HasScales() {
		s.TypeB = rapid.SampledFrom([]gemm.Type{0, gemm.E4M3, gemm.E5M2}).Draw(t, "TypeB")
		s.ScaleA, s.ScaleB = gemm.Scaling(upTo(4)), gemm.Scaling(upTo(4))
	}
	return s
}).Filter(func(s gemm.Shape) bool { return s.Validate() == nil })

func TestAKeyParsesBackToTheCanonicalShape(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := shapes.Draw(t, "shape")
		parsed, err := gemm.Parse(s.String())
		if err != nil || parsed.Canonical() != s.Canonical() {
			t.Fatalf("%#v has the key %s, which parses to %#v (%v)", s, s, parsed, err)
		}
	})
}

func TestTheCanonicalShapeIsTheSameGEMM(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := shapes.Draw(t, "shape")
		c := s.Canonical()
		if c.Validate() != nil || c.Canonical() != c || c.A() != s.A() || c.B() != s.B() || c.C() != s.C() {
			t.Fatalf("%#v became %#v", s, c)
		}
		if c.ScalesOfA() != s.ScalesOfA() || c.ScalesOfB() != s.ScalesOfB() {
			t.Fatalf("%#v has other scales as %#v", s, c)
		}
	})
}

func TestNoTwoElementsOfAValidCShareAnAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := shapes.Draw(t, "shape").C()
		seen, end := map[int]bool{}, 0
		for i := range c.Batch * c.Rows * c.Cols {
			at := i/c.Cols/c.Rows*c.Stride + i/c.Cols%c.Rows*c.LD + i%c.Cols
			if seen[at] {
				t.Fatalf("%+v uses offset %d twice", c, at)
			}
			seen[at], end = true, max(end, at+1)
		}
		if end != c.Span() {
			t.Fatalf("%+v ends at %d, but its span is %d", c, end, c.Span())
		}
	})
}

// Keys are stored, so these must never change.
func TestKeysAreStable(t *testing.T) {
	for want, shape := range map[string]gemm.Shape{
		"1x2x3:bf16:nn": {M: 1, N: 2, K: 3, Type: gemm.BF16, Out: gemm.BF16, Batch: 1, LDA: 3, StrideA: gemm.Broadcast, StrideC: 99},
		"1x2x3:tf32:tt": {M: 1, N: 2, K: 3, Type: gemm.TF32, Out: gemm.TF32, TransA: true, TransB: true},
		"1x2x3:f16:nt:out=f32:batch=4:lda=5:ldb=6:ldc=7:stride_a=broadcast:stride_b=30:stride_c=40:epilogue=bias_gelu": {
			M: 1, N: 2, K: 3, Type: gemm.F16, Out: gemm.F32, TransB: true, Batch: 4, LDA: 5, LDB: 6, LDC: 7,
			StrideA: gemm.Broadcast, StrideB: 30, StrideC: 40, Epilogue: gemm.BiasGELU,
		},
		"1x2x3:e4m3:nn": {M: 1, N: 2, K: 3, Type: gemm.E4M3, TypeB: gemm.E4M3, Out: gemm.BF16, ScaleA: gemm.PerTensor},
		"1x2x3:e5m2:nn:type_b=e4m3:scale_a=1x128:scale_b=row:out=f16:batch=4": {
			M: 1, N: 2, K: 3, Type: gemm.E5M2, TypeB: gemm.E4M3, Out: gemm.F16, Batch: 4, ScaleA: gemm.Block1x128, ScaleB: gemm.PerRow,
		},
	} {
		if got := shape.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func wantInvalid(t *testing.T, err error, says string) {
	t.Helper()
	if !errors.Is(err, gemm.ErrInvalidShape) || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want an invalid shape because %q", err, says)
	}
}

func TestValidateNamesTheFieldAtFault(t *testing.T) {
	for says, spoil := range map[string]func(*gemm.Shape){
		"K is -1":                               func(s *gemm.Shape) { s.K = -1 },
		"StrideA is -2":                         func(s *gemm.Shape) { s.StrideA = -2 },
		"StrideC is -1":                         func(s *gemm.Shape) { s.StrideC = gemm.Broadcast },
		"Type is not set":                       func(s *gemm.Shape) { s.Type = 0 },
		"Type(9)":                               func(s *gemm.Shape) { s.Type = 9 },
		"Epilogue(10)":                          func(s *gemm.Shape) { s.Epilogue = 10 },
		"as many columns for the gate":          func(s *gemm.Shape) { s.N, s.Epilogue = 7, gemm.SwiGLU },
		"bf16 inputs cannot have f16 output":    func(s *gemm.Shape) { s.Out = gemm.F16 },
		"f32 inputs cannot have bf16 output":    func(s *gemm.Shape) { s.Type, s.Out = gemm.F32, gemm.BF16 },
		"LDA is 5, but a stored row of A has 6": func(s *gemm.Shape) { s.LDA = 5 },
		"LDB is 5, but a stored row of B has 6": func(s *gemm.Shape) { s.LDB, s.TransB = 5, true },
		"overlap":                               func(s *gemm.Shape) { s.Batch, s.StrideC = 2, 19 },
		"over the limit":                        func(s *gemm.Shape) { s.N = math.MaxInt },
		"A, a batch of 1 with":                  func(s *gemm.Shape) { s.M, s.K = 1<<32, 1<<32 },
		"A, a batch of 1099511627776":           func(s *gemm.Shape) { s.Batch, s.StrideA = 1<<40, 1<<40 },
	} {
		shape := gemm.Shape{M: 4, N: 5, K: 6, Type: gemm.BF16}
		spoil(&shape)
		wantInvalid(t, shape.Validate(), says)
	}
}

func TestParseNamesThePartAtFault(t *testing.T) {
	for key, says := range map[string]string{
		"":                         "MxNxK",
		"1x2":                      "MxNxK",
		"1x-2x3":                   `N is "-2"`,
		"1x2x3:int8":               `type "int8"`,
		"1x2x3:f16:f32":            "the type twice",
		"1x2x3:size=4":             `"size" is none of`,
		"1x2x3:batch=2:stride_a=0": "stride_a is 0",
		"1x2x3:stride_c=broadcast": `stride_c is "broadcast"`,
		"1x2x3:lda=2":              "LDA is 2",
	} {
		_, err := gemm.Parse(key)
		wantInvalid(t, err, says)
	}
}

func TestBucketsHoldTheirSizesAndAreFew(t *testing.T) {
	ends := map[int]bool{}
	for size := 1; size <= 1<<16; size++ {
		end := gemm.Bucket(size)
		if end < size || gemm.Bucket(end) != end || end < gemm.Bucket(size-1) || size > 1024 && end-size >= size/16 {
			t.Fatalf("%d is in the bucket %d", size, end)
		}
		if ends[end] = true; size == 4096 && len(ends) != 57 {
			t.Errorf("%d buckets reach 4096", len(ends))
		}
	}
	if gemm.Bucket(0) != 0 || gemm.Bucket(math.MaxInt) != math.MaxInt {
		t.Error("an extreme size changed")
	}
}
