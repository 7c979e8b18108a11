package conformance_test

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/conformance"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload"
	"github.com/gemmtune/gemmtune/internal/workload/input"
)

// These tests find the fields of gemm.Shape by reflection, so a new field fails them until it is handled everywhere.

// base has aligned rows, and sizes at the ends of their buckets. It is FP8, because only FP8 can set every field.
var base = gemm.Shape{M: 64, N: 64, K: 64, Type: gemm.E4M3, Batch: 2}

// changes has, for each field, a change of base that makes it another GEMM, for which base's kernel may not be used.
var changes = map[string]func(*gemm.Shape){
	"M":        func(s *gemm.Shape) { s.M = 128 },
	"N":        func(s *gemm.Shape) { s.N = 128 },
	"K":        func(s *gemm.Shape) { s.K = 128 },
	"Type":     func(s *gemm.Shape) { s.Type = gemm.F16 },
	"Out":      func(s *gemm.Shape) { s.Out = gemm.F32 },
	"TransA":   func(s *gemm.Shape) { s.TransA = true },
	"TransB":   func(s *gemm.Shape) { s.TransB = true },
	"LDA":      func(s *gemm.Shape) { s.LDA = 65 },
	"LDB":      func(s *gemm.Shape) { s.LDB = 65 },
	"LDC":      func(s *gemm.Shape) { s.LDC = 65 },
	"Batch":    func(s *gemm.Shape) { s.Batch = 4 },
	"StrideA":  func(s *gemm.Shape) { s.StrideA = gemm.Broadcast },
	"StrideB":  func(s *gemm.Shape) { s.StrideB = gemm.Broadcast },
	"StrideC":  func(s *gemm.Shape) { s.StrideC = 64*64 + 1 },
	"Epilogue": func(s *gemm.Shape) { s.Epilogue = gemm.ReLU },
	"TypeB":    func(s *gemm.Shape) { s.TypeB = gemm.E5M2 },
	"ScaleA":   func(s *gemm.Shape) { s.ScaleA = gemm.Block1x128 },
	"ScaleB":   func(s *gemm.Shape) { s.ScaleB = gemm.PerRow },
	"Groups":   func(s *gemm.Shape) { s.Batch, s.Groups = 1, 2 },
}

func fieldOf(shape gemm.Shape, name string) reflect.Value {
	return reflect.ValueOf(shape).FieldByName(name)
}

// forEachField runs a subtest for each field, with the canonical shape that differs from base in that field.
func forEachField(t *testing.T, test func(t *testing.T, changed gemm.Shape)) {
	for field := range reflect.TypeFor[gemm.Shape]().Fields() {
		t.Run(field.Name, func(t *testing.T) {
			change, listed := changes[field.Name]
			if !listed {
				t.Fatal("add the field to the table of changes")
			}
			changed := base
			change(&changed)
			testkit.OK(t, changed.Validate())
			if fieldOf(changed.Canonical(), field.Name).Equal(fieldOf(base.Canonical(), field.Name)) {
				t.Fatal("the change leaves the field as it was")
			}
			test(t, changed.Canonical())
		})
	}
}

func TestEveryFieldReachesTheKey(t *testing.T) {
	forEachField(t, func(t *testing.T, changed gemm.Shape) {
		parsed, err := gemm.Parse(changed.String())
		if err != nil || parsed.Canonical() != changed {
			t.Errorf("%#v has the key %s, which parses to %#v (%v)", changed, changed, parsed, err)
		}
	})
}

func TestEveryFieldReachesTheCSV(t *testing.T) {
	forEachField(t, func(t *testing.T, changed gemm.Shape) {
		var text bytes.Buffer
		testkit.OK(t, workload.WriteCSV(&text, []workload.Item{{Shape: changed, Count: 1}}))
		read, err := input.Read(&text, input.Options{})
		if err != nil || len(read.Items) != 1 || read.Items[0].Shape.Canonical() != changed {
			t.Errorf("%#v is read back as %#v (%v)", changed, read.Items, err)
		}
	})
}

func TestEveryFieldReachesTheRuleForBorrowing(t *testing.T) {
	if !lookup.Lends(base.Canonical(), base.Canonical()) {
		t.Fatal("the base does not lend even to itself")
	}
	forEachField(t, func(t *testing.T, changed gemm.Shape) {
		if lookup.Lends(base.Canonical(), changed) || lookup.Lends(changed, base.Canonical()) {
			t.Errorf("%#v shares a kernel with the base", changed)
		}
	})
}

func TestEveryTypeIsInAConformanceShape(t *testing.T) {
	for elementType := range element.All[gemm.Type]() {
		if !slices.ContainsFunc(conformance.Shapes(), func(s gemm.Shape) bool { return s.Type == elementType }) {
			t.Errorf("no candidate is ever checked on %v", elementType)
		}
	}
}

func TestEveryFieldIsSetInAConformanceShape(t *testing.T) {
	for field := range reflect.TypeFor[gemm.Shape]().Fields() {
		if !slices.ContainsFunc(conformance.Shapes(), func(s gemm.Shape) bool { return !fieldOf(s, field.Name).IsZero() }) {
			t.Errorf("no candidate is ever checked on a shape that sets %s", field.Name)
		}
	}
}
