package direct

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
)

const h100Multiprocessors = 132

func TestOnlyAwkwardShapesAreRaced(t *testing.T) {
	for key, want := range map[string]bool{
		"577x577x64:f16:nt:batch=256":     true,
		"512x512x512:bf16:nn:lda=516":     true,
		"3x100x100000:bf16:tn":            true,
		"8x8x500000:f16:nt":               true,
		"256x256x65536:f32:tn":            true,
		"16x16x16:bf16:nt:batch=20000":    true,
		"16x4096x4096:bf16:nn":            true,
		"8x4096x4096:f32:nt":              true,
		"16x4096x4096:bf16:nt":            false,
		"4096x4096x4096:bf16:nn":          false,
		"4095x4095x4095:f32:nn":           false,
		"3x5x0:bf16:nn":                   false,
		"1x1x1073741824:bf16:nn":          false,
		"1024x1024x128:bf16:nt:batch=128": false,
	} {
		if reason := whyDeclined(parseShape(t, key)); (reason == "") != want {
			t.Errorf("%s: declined with %q, want raced = %v", key, reason, want)
		}
	}
}

// Each of these was the fastest choice in a sweep on an H100. A search at normal effort goes further down the ranking.
func TestTheModelRanksTheFastestChoiceAmongItsFirstTen(t *testing.T) {
	for key, want := range map[string]string{
		"3x100x100000:bf16:tn":          "16x128x64_s3_split131",
		"1x100x100:f16:nn:batch=100000": "16x128x64_s4",
		"1x1x131072:f32:nn":             "dot256_split64",
		"32x500x50000:f32:nn":           "32x128x32_s2_split131",
		"9x1x4:f32:nn:batch=8192":       "dot1",
		"16x16x16:bf16:nn:batch=20000":  "16x16x32_s4",
		"1x8448x2816:f16:nn":            "16x128x64_s4_split2",
		"8x4096x4096:f32:nt":            "8x128x32_s3_split8",
		"65536x10x784:f16:nt":           "64x16x64_s4",
		"577x64x577:f16:nn:batch=256":   "64x64x64_s3",
	} {
		first := candidatesOf(ranked(parseShape(t, key), h100Multiprocessors), 10)
		if !slices.ContainsFunc(first, func(c candidates.Candidate) bool { return c.Name == want }) {
			t.Errorf("%s starts with %v, without %s", key, first, want)
		}
	}
}

func TestRankedChoicesParseAndTheirSplitsCoverK(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	size := func(bits int) int { return 1 + random.IntN(1<<random.IntN(bits+1)) }
	for range 200 {
		shape := gemm.Shape{
			M: size(10), N: size(10), K: size(20), Batch: size(6),
			Type:   []gemm.Type{gemm.BF16, gemm.F16, gemm.F32}[random.IntN(3)],
			TransA: random.IntN(2) == 0, TransB: random.IntN(2) == 0,
		}.Canonical()
		choices := ranked(shape, 1+random.IntN(160))
		if len(choices) == 0 {
			t.Errorf("%v has no choice", shape)
		}
		for _, c := range choices {
			if parsed, found := parse(c.String(), shape); !found || parsed != c {
				t.Errorf("%v: %v parses as %v, %v", shape, c, parsed, found)
			}
			if depth, splits := c.split(shape); depth*splits < shape.K || depth*(splits-1) >= shape.K || depth%c.step() != 0 {
				t.Errorf("%v: %v has %d splits of %d elements", shape, c, splits, depth)
			}
		}
	}
}

func TestNamesThatCannotRunAShapeAreRefused(t *testing.T) {
	shape := parseShape(t, "300x300x9000:bf16:nn")
	for _, name := range []string{
		"", "dot2", "64x64x64", "8x128x32_s3", "64x64x64_s3_split1", "64x64x64_s3_split-2", "64x64x64_s3_split02",
		"64x64x64_s3_pdl_split2", "64x64x64_s3_split141", "dot1_split99999999999999999999",
	} {
		if c, found := parse(name, shape); found {
			t.Errorf("%q parses as %v", name, c)
		}
	}
}

func TestAGPUIsOfferedOnlyTheTilesThatItCanHold(t *testing.T) {
	shape := parseShape(t, "4095x4095x4095:bf16:nn")
	for kibibytes, want := range map[int]string{227: "128x128x64_s3", 99: "64x64x64_s3"} {
		p := provider{multiprocessors: h100Multiprocessors, sharedBytes: kibibytes << 10}
		if first := p.choices(shape)[0]; first.String() != want {
			t.Errorf("with %d KiB the first choice is %v, want %s", kibibytes, first, want)
		}
	}
}
