package cutlass

import (
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

// offered returns the offers for a shape on a GPU with 100 SMs.
func offered(t *testing.T, capability, key string) []candidates.Candidate {
	t.Helper()
	c, err := sm.Parse(capability)
	testkit.OK(t, err)
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	catalog, err := kernels.Catalog(c.Tier())
	testkit.OK(t, err)

	gpu := cuda.Properties{Capability: c, Multiprocessors: 100, SharedBytes: c.SharedBytes()}
	return offers(catalog, shape.Canonical(), gpu)
}

func TestADeclinedKernelGivesItsReason(t *testing.T) {
	const (
		large = "sm80_bf16_nt_mma_128x256x64_w64x64_s3"
		tma   = "sm90_bf16_nt_pingpong_64x128x64"
	)
	for _, test := range []struct{ capability, shape, name, reason string }{
		{"8.0", "512x512x512:nt", large, ""},
		{"10.0", "512x512x512:nt", large, ""},
		{"12.0", "512x512x512:nt", large, "it needs 147456 bytes of shared memory, and a block may have 101376"},
		{"47.3", "512x512x512:nt", large, "it needs 147456 bytes of shared memory, and a block may have 101376"},
		{"8.0", "512x512x512:nt:out=f32", large, "it has no f32 output"},
		{"8.0", "512x512x512:nt:ldb=513", large, "the rows of B do not start on multiples of 16 bytes"},
		{"8.0", "512x511x512:nt:ldc=512", large, "the rows of C do not end on multiples of 16 bytes"},
		{"9.0", "512x512x511:nt:lda=512:ldb=512", tma, ""},
		{"9.0", "512x511x512:nt:ldc=512", tma, "the rows of C do not end on multiples of 16 bytes"},
		{"8.0", "2147483648x8x8:nt", large, "its dimensions run from 1 to 2147482623"},
		{"8.0", "65x512x512:nt", "sm80_bf16_nt_mma_16x128x64_w16x32_s5", "it is for M up to 64"},
		{"9.0", "511x511x511:tf32", "sm90_f32_nn_simt_128x128x8_w32x64_s4", ""},
	} {
		all := offered(t, test.capability, test.shape)
		i := slices.IndexFunc(all, func(c candidates.Candidate) bool { return c.Name == test.name })
		if i < 0 || all[i].Declined != test.reason {
			t.Errorf("%+v: got %+v", test, all)
		}
	}
}

func TestEveryGPUFromAmpereOnHasAGeneralKernel(t *testing.T) {
	for _, capability := range []string{"8.0", "8.6", "8.7", "8.9", "9.0", "10.0", "12.1", "47.3"} {
		for _, kind := range []string{"bf16:nt", "f16:nn", "bf16:tn", "f32:nn"} {
			if all := offered(t, capability, "4096x4096x4096:"+kind); len(all) == 0 || all[0].Declined != "" {
				t.Errorf("%s, %s: got %+v", capability, kind, all)
			}
		}
	}
}

func TestTheGeneralKernelComesFirstAndTheBestModelledSecond(t *testing.T) {
	const general = "sm90_bf16_nt_pingpong_128x128x64_c2x1"
	for shape, second := range map[string]string{
		"16x6400x4096:nt":   "sm90_bf16_nt_streamk_128x128x64_split2",
		"1280x1920x4096:nt": "sm90_bf16_nt_coop_128x192x64_c2x1",
	} {
		all := offered(t, "9.0", shape)
		if all[0].Name != general || all[1].Name != second {
			t.Errorf("%s: got %+v", shape, all)
		}
	}
}

func TestKIsSplitOnlyToFillAnIdleGPU(t *testing.T) {
	const kernel = "sm86_bf16_nt_mma_128x128x32_w64x32_s5"
	for shape, want := range map[string][]string{
		"256x640x16384":   {"10", "20"}, // ten tiles, for 100 SMs
		"256x640x1024":    {"4"},        // more splits would each be too short
		"256x640x256":     nil,
		"4096x4096x16384": nil,
	} {
		var got []string
		for _, offer := range offered(t, "8.6", shape+":nt") {
			if count, isSplit := strings.CutPrefix(offer.Name, kernel+"_split"); isSplit {
				got = append(got, count)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s is split %v ways, want %v", shape, got, want)
		}
	}
}

func TestAChoiceIsParsedBackFromItsName(t *testing.T) {
	plain := choice{kernel: "sm90_x", splits: 1, swizzle: 1}
	withOptions := choice{kernel: "sm90_x_c2x1", splits: 3, swizzle: 1, pdl: true}
	all := append(withOptions.tileOrders(), withOptions, plain)
	for i, c := range all {
		if got := parse(c.String()); got != c {
			t.Errorf("%#v is parsed as %#v", c, got)
		}
		if slices.Contains(all[:i], c) {
			t.Errorf("%v is listed twice", c)
		}
	}
}

func TestAnInvalidSuffixStaysInTheKernelsName(t *testing.T) {
	if got := parse("sm90_x_split0_swizzle3"); got.kernel != "sm90_x_split0_swizzle3" {
		t.Errorf("got %+v", got)
	}
}

func TestAnEditedSourceMattersOnlyToTheShapesOfItsKernels(t *testing.T) {
	catalog, err := kernels.Catalog(sm.SM90)
	testkit.OK(t, err)
	for i, k := range catalog {
		catalog[i].Version = "old " + k.Template.Source()
		if k.Template.Source() == "sm80.cuh" {
			catalog[i].Version = "edited"
		}
	}

	for key, want := range map[string]bool{
		"64x64x64:bf16:nt": true,
		"64x63x64:f16:nn":  true,
		"64x64x64:f32:nt":  false,
		"64x64x64:tf32:nn": false,
	} {
		shape, err := gemm.Parse(key)
		testkit.OK(t, err)
		if got := sourcesUnchanged(catalog, shape, "old sm80.cuh+old sm90.cuh"); got != want {
			t.Errorf("the kernels for %s are unchanged: %t, want %t", key, got, want)
		}
	}
}
