package autotune

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cutlass"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

func TestATypeIsAcceleratedOnlyWithBothHardwareAndAKernel(t *testing.T) {
	library := map[string]string{"cublaslt": "13.1.0"}
	for _, test := range []struct {
		Features
		want []gemm.Type // the types that are accelerated
		why  string      // what Require says, if BF16 and TF32 are not both among them
	}{
		{
			Features: open(t, host.Open(), Options{}).Features(),
			why:      "the host",
		},
		{
			Features: Features{Capability: sm.Capability{Major: 6, Minor: 1}, Families: library},
			why:      "6.1 has no tensor cores for bf16",
		},
		{
			Features: Features{Capability: sm.Capability{Major: 7, Minor: 5}, Families: library},
			want:     []gemm.Type{gemm.F16},
			why:      "7.5 has no tensor cores for bf16",
		},
		{
			Features: Features{Capability: sm.Capability{Major: 8, Minor: 6}, Tier: sm.SM86},
			want:     []gemm.Type{gemm.BF16, gemm.F16},
			why:      "only cuBLASLt would multiply tf32",
		},
		{
			Features: Features{Capability: sm.Capability{Major: 9}},
			why:      "only cuBLASLt would multiply bf16",
		},
		{
			Features: Features{Capability: sm.Capability{Major: 9}, Families: library},
			want:     []gemm.Type{gemm.BF16, gemm.F16, gemm.TF32},
		},
	} {
		all := []gemm.Type{gemm.BF16, gemm.F16, gemm.F32, gemm.TF32}
		got := slices.DeleteFunc(all, func(e gemm.Type) bool { return !test.Accelerates(e) })
		if !slices.Equal(got, test.want) {
			t.Errorf("%+v accelerates %v", test, got)
		}
		if test.why != "" {
			testkit.Is(t, test.Require(gemm.BF16, gemm.TF32), device.ErrUnsupported, test.why)
		}
	}
}

func TestFP8IsAcceleratedOnlyByAFamilyWithKernelsForTheGPU(t *testing.T) {
	ada := sm.Capability{Major: 8, Minor: 9}
	withLibrary := func(capability sm.Capability, version string) Features {
		return Features{Capability: capability, Families: map[string]string{"cublaslt": version}}
	}
	ok(t, withLibrary(ada, "12.1.3").Require(gemm.E4M3))
	ok(t, withLibrary(sm.Capability{Major: 12}, "13.1.0").Require(gemm.E4M3))

	for why, err := range map[string]error{
		"8.6 has no tensor cores for e4m3":  withLibrary(sm.Capability{Major: 8, Minor: 6}, "13.1.0").Require(gemm.E4M3),
		"version 12.1.0 is too old":         withLibrary(ada, "12.1.0").Require(gemm.E4M3),
		"e5m2 by e5m2":                      withLibrary(ada, "13.1.0").Require(gemm.E4M3, gemm.E5M2),
		"only cuBLASLt would multiply e4m3": Features{Capability: ada, Tier: sm.SM89}.Require(gemm.E4M3),
		// The skinny kernels use tensor cores, but leave every large shape to the SIMT kernel.
		"only cuBLASLt would multiply bf16": Features{Capability: ada, Families: map[string]string{"skinny": "1"}}.Require(gemm.BF16),
	} {
		testkit.Is(t, err, device.ErrUnsupported, why)
	}
}

func TestEveryTierAcceleratesThe16BitTypesWithoutTheLibrary(t *testing.T) {
	for _, name := range strings.Fields("8.0 8.6 8.7 8.9 9.0 10.0 11.0 12.0 13.0") {
		capability, err := sm.Parse(name)
		ok(t, err)
		ok(t, Features{Capability: capability, Tier: capability.Tier()}.Require(gemm.BF16, gemm.F16))
	}
}

func TestATierThatCannotLoadIsExplainedAndTheRestGoOn(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	cause := errors.New("the driver is too old")
	changeProvider(t, &cutlass.Spec, func(*family.Provider) error { return cause })
	var log bytes.Buffer
	e := open(t, gpu, Options{Logger: new(zerolog.New(&log))})
	f := e.Features()
	if f.Tier != sm.Fallback || !errors.Is(f.Missing["cutlass"], cause) || !strings.Contains(log.String(), cause.Error()) {
		t.Errorf("got %+v, and the log %s", f, &log)
	}
	multiply(t, dispatch(t, e, small), 0, 1, 0)

	_, err := Open(Options{Device: testkit.GPU, DB: InMemory, AllTiers: true})
	testkit.Is(t, err, cause)
}

func TestATierThatTheGPUCannotRunIsNeverLoaded(t *testing.T) {
	versionWithAllTiers := func(capability sm.Capability) (string, error) {
		return cutlass.Spec.Version(family.Target{Capability: capability, AllTiers: true})
	}
	_, err := versionWithAllTiers(sm.Capability{Major: 7, Minor: 5})
	testkit.Is(t, err, device.ErrUnsupported)

	got, err := versionWithAllTiers(sm.Capability{Major: 8})
	ok(t, err)
	want, err := family.PackVersion(sm.SM80.String())
	ok(t, err)
	if got != want {
		t.Errorf("compute capability 8.0 gets the versions %s, want only %s", got, want)
	}
}
