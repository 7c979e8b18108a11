package registry

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

func entrant(fullName string) cache.Entrant {
	family, name, _ := strings.Cut(fullName, "/")
	return cache.Entrant{Family: family, Name: name}
}

func parse(t *testing.T, key string) gemm.Shape {
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

func describe(t *testing.T, capability string) *Set {
	c, err := sm.Parse(capability)
	testkit.OK(t, err)
	set, err := Describe(family.Target{Capability: c, MaxWorkspace: math.MaxInt}, map[string]string{"cublaslt": "13.1.0"})
	testkit.OK(t, err)
	return set
}

func TestEveryRowIsComplete(t *testing.T) {
	for i, spec := range table {
		if spec.Name == "" || slices.Index(Names(), spec.Name) != i || spec.Open == nil {
			t.Errorf("row %d, %q, lacks a name of its own or an Open", i, spec.Name)
		}
		if len(spec.Accepts.Types) == 0 || len(spec.Accepts.Epilogues) == 0 {
			t.Fatalf("%s accepts no type, or no epilogue", spec.Name)
		}
		plain := gemm.Shape{M: 1, N: 1, K: 1, Type: spec.Accepts.Types[0], Epilogue: spec.Accepts.Epilogues[0]}
		if spec.Accepts.Refusal(plain.Canonical()) != "" {
			t.Errorf("%s does not accept even a plain shape, so it lacks some of the dense fields", spec.Name)
		}
		for _, field := range spec.Accepts.Fields {
			if _, exists := reflect.TypeFor[gemm.Shape]().FieldByName(field); !exists {
				t.Errorf("%s accepts %s, which is no field of a shape", spec.Name, field)
			}
		}
	}
}

// Every valid shape must run on every device, so a new type, epilogue or field has to reach both fallbacks.
func TestEachDevicesFallbackAcceptsEverything(t *testing.T) {
	host, err := Describe(family.Target{}, nil)
	testkit.OK(t, err)
	for _, set := range []*Set{host, describe(t, "5.0")} {
		name, accepts := set.Fallback().Name(), set.Fallback().spec.Accepts
		for elementType := range element.All[gemm.Type]() {
			if !slices.Contains(accepts.Types, elementType) {
				t.Errorf("%s lacks the type %v", name, elementType)
			}
		}
		for e := range gemm.Epilogue(math.MaxUint8) {
			if _, err := gemm.ParseEpilogue(e.String()); err == nil && !slices.Contains(accepts.Epilogues, e) {
				t.Errorf("%s lacks the epilogue %v", name, e)
			}
		}
		for field := range reflect.TypeFor[gemm.Shape]().Fields() {
			if !slices.Contains(accepts.Fields, field.Name) {
				t.Errorf("%s lacks the field %s", name, field.Name)
			}
		}
	}
}

func TestAFamilyIsNeverGivenWhatItDoesNotAccept(t *testing.T) {
	asked := false
	member := &Member{
		spec: &family.Spec{Accepts: family.Accepts{
			Types:     []gemm.Type{gemm.BF16},
			Epilogues: []gemm.Epilogue{gemm.None},
			Fields:    slices.DeleteFunc(slices.Clone(family.DenseFields), func(field string) bool { return field == "TransA" }),
		}},
		provider: family.Provider{
			Offer: func(gemm.Shape) ([]candidates.Candidate, error) { asked = true; return nil, nil },
			Build: func(gemm.Shape, candidates.Candidate) (candidates.Kernel, error) {
				asked = true
				return candidates.Kernel{}, nil
			},
		},
	}
	for key, reason := range map[string]string{"8x8x8:f16": "the type f16", "8x8x8:epilogue=relu": "the epilogue relu", "8x8x8:tn": "sets TransA"} {
		shape := parse(t, key)
		offers, err := member.Offer(shape)
		if err != nil || len(offers) != 1 || !strings.Contains(offers[0].Declined, reason) || member.supports(family.Target{}, shape) {
			t.Errorf("%s: got %+v, %v", key, offers, err)
		}
		_, err = member.Build(shape, candidates.Candidate{})
		testkit.Is(t, err, candidates.ErrUnsupported, reason)
	}
	if asked {
		t.Error("the family was asked")
	}
	if _, _ = member.Offer(parse(t, "8x8x8:nt")); !asked {
		t.Error("the family was not asked for a shape that it accepts")
	}
}

func TestWhichFamiliesSupportAShape(t *testing.T) {
	for _, test := range []struct{ capability, shape, want string }{
		{"9.0", "16x4096x4096:nt", "cublaslt hopper cutlass skinny simt"},
		{"9.0", "4096x4096x4096:nt", "cublaslt hopper cutlass simt"},
		{"9.0", "16x4096x4096:nt:epilogue=gelu", "cublaslt hopper skinny simt"},
		{"9.0", "16x4096x4096:f32:nt", "cublaslt cutlass direct simt"},
		{"9.0", "16x4096x4096:tt", "cublaslt direct simt"},
		{"9.0", "16x4096x0:nt", "simt"},
		// CUTLASS and skinny cannot run these as they are, but realign can wrap them.
		{"9.0", "16x4096x4095:nt", "cublaslt hopper cutlass skinny realign direct simt"},
		{"9.0", "4096x50257x768:nt", "cublaslt hopper cutlass realign direct simt"},
		{"9.0", "16x4096x4096:e4m3:nt:scale_a=1x128:scale_b=128x128", "cublaslt hopper simt"},
		{"9.0", "15x4096x4096:e4m3:nt:scale_a=1x128:scale_b=128x128", "hopper simt"},
		{"9.0", "16x4096x4096:e4m3:nn", "simt"},
		{"8.9", "16x4096x4096:e4m3:nt", "cublaslt simt"},
		{"10.0", "16x4096x4096:e4m3:nt:scale_a=row:scale_b=row", "simt"},
		{"7.5", "16x4096x4096:nt", "simt"},
		{"7.5", "16x4096x4096:f16:nt", "cublaslt simt"},
		{"8.0", "16x4096x4096:nt:groups=8", "mma simt"},
		{"9.0", "4096x4096x500:f16:tn:groups=8", "hopper mma simt"},
		{"8.6", "16x4096x4096:e4m3:nt:scale_a=1x128:scale_b=128x128:groups=8", "mma simt"},
		{"8.9", "16x4096x4096:e4m3:nt:type_b=e5m2:groups=8", "simt"},
		{"8.0", "16x4096x4095:nt:groups=8", "simt"},
		{"8.0", "16x4096x4096:f32:nt:groups=8", "simt"},
		{"7.5", "16x4096x4096:f16:nt:groups=8", "simt"},
	} {
		set := describe(t, test.capability)
		supporting := slices.DeleteFunc(Names(), func(name string) bool { return !set.Supports(name, parse(t, test.shape)) })
		if got := strings.Join(supporting, " "); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestWrappingsAreTheSameByModeAndInnerFamily(t *testing.T) {
	for other, want := range map[string]bool{
		"realign/ends+cublaslt:b": true, "realign/starts+cublaslt:a": false, "realign/ends+cutlass:a": false, "realign": false,
	} {
		if SameWrapping(entrant("realign/ends_1x8x8+cublaslt:a"), entrant(other)) != want {
			t.Errorf("%q: want %t", other, want)
		}
	}
}

func TestEachFamilyDecodesItsOwnNames(t *testing.T) {
	for name, want := range map[string]struct{ reusable, pdl bool }{
		"cutlass/sm90_x_split2":                 {reusable: true},
		"cutlass/sm90_x_pdl":                    {reusable: true, pdl: true},
		"skinny/8x8_w4_pdl":                     {reusable: true, pdl: true},
		"cublaslt/algo1":                        {},
		"realign/ends_1x8x8+cutlass:sm90_x_pdl": {reusable: true, pdl: true},
		"realign/ends_1x8x8+cublaslt:algo1":     {},
		"realign/ends+theirs:a":                 {},
		"theirs/a_pdl":                          {pdl: true},
		"theirs/ends+cutlass:a":                 {},
	} {
		if e := entrant(name); Reusable(e) != want.reusable || UsesPDL(e) != want.pdl {
			t.Errorf("%s is reusable: %t, and uses PDL: %t", name, Reusable(e), UsesPDL(e))
		}
	}
}
