package gemm

import (
	"errors"
	"strings"
	"testing"
)

func TestEachGroupHasItsOwnWeightsBiasAndScales(t *testing.T) {
	s, err := Parse("10x200x300:e4m3:nt:groups=4:scale_a=1x128:epilogue=bias")
	if err != nil {
		t.Fatal(err)
	}
	gradient := Shape{M: 200, N: 300, K: 10, Type: BF16, TransA: true, Groups: 4}
	for name, pair := range map[string][2]Layout{
		"A":                {s.A(), {E4M3, 1, 10, 300, 300, 3000}},
		"B":                {s.B(), {E4M3, 4, 200, 300, 300, 60000}},
		"C":                {s.C(), {BF16, 1, 10, 200, 200, 2000}},
		"the bias":         {s.Bias(), {BF16, 4, 1, 200, 200, 200}},
		"A's scales":       {s.ScalesOfA(), {F32, 1, 3, 10, 10, 30}},
		"B's scales":       {s.ScalesOfB(), {F32, 4, 1, 1, 1, 1}},
		"the ends":         {s.GroupEnds(), {Int32, 1, 1, 4, 4, 0}},
		"the gradient's B": {gradient.B(), {BF16, 1, 10, 300, 300, 3000}},
		"the gradient's C": {gradient.C(), {BF16, 4, 200, 300, 300, 60000}},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%s: got %+v, want %+v", name, pair[0], pair[1])
		}
	}
	if got, want := gradient.String(), "200x300x10:bf16:tn:groups=4"; got != want || gradient.FLOPs() != 2*200*300*10 {
		t.Errorf("the gradient is %s, with %g operations", got, gradient.FLOPs())
	}
}

func TestAnImpossibleGroupedShapeNamesItsFault(t *testing.T) {
	for key, fault := range map[string]string{
		"8x8x8:groups=0":                    "leave it out",
		"8x8x8:groups=1025":                 "limit of 1024",
		"8x8x8:groups=2:batch=2":            "cannot also be a batch",
		"8x8x8:groups=2:stride_b=broadcast": "one plain GEMM",
		"8x8x8:groups=2:tt":                 "not tt",
		"8x8x8:groups=2:tn:e4m3":            "cannot have scales",
		"8x8x8:groups=2:tn:stride_c=8":      "overlap",
		"2147483648x8x8:groups=2":           "32-bit",
		"8x8x8:int32":                       "is none of",
	} {
		if _, err := Parse(key); !errors.Is(err, ErrInvalidShape) || !strings.Contains(err.Error(), fault) {
			t.Errorf("%s: got %v, want %q", key, err, fault)
		}
	}
	if err := (Shape{M: 1, N: 1, K: 1, Type: Int32}).Validate(); err == nil {
		t.Error("a matrix can have the type of the ends")
	}
}
