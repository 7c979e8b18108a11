package cublaslt

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cuda"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// numbersOf lists NVIDIA's numbers for some bugs, with "own" for each that has none.
func numbersOf(bugs Bugs) string {
	var numbers []string
	for _, bug := range bugs {
		numbers = append(numbers, cmp.Or(bug.Number, "own"))
	}
	return strings.Join(numbers, " ")
}

func TestABugIsPresentOnlyInItsVersionsAndOnItsGPUs(t *testing.T) {
	b200, rtx5090 := gpuOf(10, 0), gpuOf(12, 0)
	for _, test := range []struct {
		version lt.Version
		gpu     cuda.Properties
		want    string
	}{
		{13_01_00, h100, "own own own 6580689 CUB-9572 5728938"},
		{13_01_00, h100WithMPS, "own own own 6862950 6580689 CUB-9572 5728938"},
		{13_08_00, h100WithMPS, "own own own 6862950"},
		{12_06_01, h100, "own own own 5104822 5113092"},
		{12_03_02, gpuOf(8, 9), "own 5104822 5113092 own"},
		{12_03_04, gpuOf(8, 9), "own 5104822 5113092"},
		{13_01_00, gpuOf(8, 0), "own"},
		{13_01_00, gpuOf(11, 1), "own 6580689 5807900 5728938"},

		// Each of several branches got its own fix.
		{12_08_03, b200, "own 6580689 5807900 CUB-9572 5104822 5113092"},
		{12_08_04, b200, "own 6580689 5807900 CUB-9572"},
		{12_08_05, b200, "own 6580689"},
		{12_09_01, b200, "own 6580689 5807900 CUB-9572 5728938"},
		{12_09_02, b200, "own 6580689 5728938"},
		{13_00_00, b200, "own 6580689 5807900 CUB-9572 5728938"},
		{13_01_01, b200, "own 6580689 5728938"},
		{13_02_01, b200, "own 6580689 5807900 CUB-9572"},
		{13_02_02, b200, "own 6580689"},
		{13_03_00, b200, "own 6580689"},

		{13_00_02, rtx5090, "own 5728938"},
		{13_05_01, rtx5090, "own 6040940 6288786"},
		{13_06_00, rtx5090, "own 6040940 CUB-10445 6288786"},
		{13_06_01, rtx5090, "own"},
	} {
		if got := numbersOf(BugsOn(test.version, test.gpu)); got != test.want {
			t.Errorf("%v on %v, MPS %t: got %q, want %q", test.version, test.gpu.Capability, test.gpu.MPS, got, test.want)
		}
	}
}

func TestABugAffectsOnlyTheLaunchesThatMeetItsCondition(t *testing.T) {
	algo66, algo24 := hopper(tile64x64, lt.Cluster2x1), older(tile64x64)
	shallowStages, unknownStages := withSplits(algo66, 2), withSplits(algo66, 2)
	shallowStages.Stages, unknownStages.Stages = stages32xAuto, 0
	deepStages := withSplits(algo66, 32)
	deepStages.Stages = stages128xAuto
	onOldAda := BugsOn(12_03_02, gpuOf(8, 9))
	onH100, onB200 := BugsOn(13_01_00, h100), BugsOn(13_01_00, gpuOf(10, 0))
	onOldA100, onRTX5090 := BugsOn(12_08_03, gpuOf(8, 0)), BugsOn(13_06_00, gpuOf(12, 0))

	for _, test := range []struct {
		bugs   Bugs
		shape  string
		config lt.Config
		want   string
	}{
		{onH100, "8x8x4096:bf16:nt", inPlace(algo24, 2), "own"},
		{onH100, "8x8x4096:f32:nt", inPlace(algo24, 2), ""},

		// These two were seen to give wrong results, though the library had accepted them.
		{onH100, "8x8x16392:bf16:nt", withSplits(algo66, 32), "6580689"},
		{onH100, "8x8x3969:bf16:tn", withSplits(algo66, 2), "6580689"},

		{onH100, "8x8x4096:bf16:nt", withSplits(algo66, 2), ""},  // nothing is left over
		{onH100, "8x8x16384:bf16:nt", withSplits(algo66, 3), ""}, // the splits are not whole stages
		{onH100, "8x8x193:bf16:tn", withSplits(algo66, 2), ""},   // each split is a stage and a half
		{onH100, "8x8x193:tf32:tn", shallowStages, "6580689"},
		{onH100, "8x8x17:bf16:tn", unknownStages, "6580689"},
		{onH100, "8x8x3969:bf16:tn", withSplits(algo24, 2), ""},
		{onH100, "8x8x3969:bf16:tn", withSplits(algo66, 0), ""},

		// For FP8 too, a stage is counted in elements, and a leading dimension in bytes.
		{onH100, "8x8x4112:e4m3:nt", deepStages, "6580689"},
		{onH100, "8x8x2064:e4m3:nt", deepStages, ""},
		{onH100, "8x8x16:e4m3:nt:lda=2147483648", algo66, "CUB-9572"},
		{onH100, "8x8x16:e4m3:nt:lda=1073741824", algo66, ""},
		{onH100, "8x8x16:e4m3:nt:ldc=1073741824", algo66, "CUB-9572"},
		{onH100, "8x8x4096:e4m3:nt", inPlace(algo66, 2), "own"},

		{onH100, "4x256x4096:e4m3:nt" + blockScales, algo66, "own"},
		{onH100, "4x256x4096:e4m3:nt" + blockScales, hopper(tile128x128, lt.Cluster2x1), ""},
		{onH100, "4x256x4096:e4m3:nt:scale_a=row:scale_b=row", algo66, ""},

		{onOldAda, "8x8x16:e4m3:nt:epilogue=bias_gelu", algo24, "own"},
		{onOldAda, "8x8x16:e4m3:nt:epilogue=bias_relu", algo24, ""},
		{onOldAda, "8x8x16:bf16:nt:epilogue=gelu", algo24, ""},

		{onB200, "8x8x8:bf16:nt", algo66, "5807900"},
		{onB200, "8x8x8:bf16:nt", algo24, ""},

		{onH100, "8x8x8:bf16:nt:lda=1073741824", algo66, "CUB-9572"},
		{onH100, "8x8x8:tf32:nt:ldc=536870912", algo66, "CUB-9572"},
		{onH100, "8x8x8:bf16:nt:ldb=1073741816", algo66, ""},
		{onH100, "8x8x8:bf16:nt:lda=1073741824", algo24, ""},

		{onOldA100, "1x8x8:bf16:nt:epilogue=bias", algo24, "5104822"},
		{onOldA100, "2x8x8:bf16:nt:epilogue=bias", algo24, ""},
		{onOldA100, "65536x1x32768:bf16:nt", algo24, "5113092"},
		{onOldA100, "65535x1x32768:bf16:nt", algo24, ""},

		{onRTX5090, "8x8x8:bf16:nt:batch=4:stride_b=broadcast", algo24, "6040940"},
		{onRTX5090, "8x8x8:bf16:nt:batch=4:stride_a=32", algo24, "6040940"},
		{onRTX5090, "8x1024x1024:bf16:nt:batch=4:stride_b=broadcast", algo24, ""},
		{onRTX5090, "8x8x8:bf16:nt:batch=4", algo24, ""},
		{onRTX5090, "1x3145681x8:bf16:nt", algo24, "CUB-10445"},
		{onRTX5090, "1x3145680x8:bf16:nt", algo24, ""},
	} {
		g := configuredGEMM{shape: parse(t, test.shape), config: test.config, origin: fromHeuristic}
		if got := numbersOf(test.bugs.affecting(g)); got != test.want {
			t.Errorf("%s with %s: got %q, want %q", test.shape, nameOf(test.config), got, test.want)
		}
	}
}

func TestOnHopperOnlyTheHeuristicMayChooseALargeClusterAndNotUnderMPS(t *testing.T) {
	const cluster4x2, cluster1x4, cluster2x4 = 7, 8, 9
	shape := parse(t, "8x8x8:bf16:nt")
	for config, mayBeLarge := range map[lt.Config]bool{
		older(tile64x64):                  false,
		hopper(tile64x64, lt.Cluster1x1):  false,
		hopper(tile64x64, lt.Cluster2x1):  false,
		hopper(tile64x64, lt.Cluster1x2):  false,
		hopper(tile64x64, lt.ClusterAuto): true,
		hopper(tile64x64, cluster4x1):     true,
		hopper(tile64x64, cluster2x2):     true,
		hopper(tile64x64, cluster4x2):     true,
		hopper(tile64x64, cluster1x4):     true,
		hopper(tile64x64, cluster2x4):     true,
	} {
		for _, test := range []struct {
			gpu          cuda.Properties
			origin       origin
			refusesLarge bool
		}{
			{h100, fromHeuristic, false},
			{h100, ownMade, true},
			{h100WithMPS, fromHeuristic, true},
			{gpuOf(10, 0), ownMade, false},
		} {
			reason := BugsOn(13_08_00, test.gpu).flaw(shape, config, test.origin)
			if refused := reason != ""; refused != (mayBeLarge && test.refusesLarge) {
				t.Errorf("%s, %+v: got %q", nameOf(config), test, reason)
			}
		}
	}
}

func TestTheManualRepeatsTheTable(t *testing.T) {
	table := "| number | cuBLAS versions | compute capability | what goes wrong |\n|---|---|---|---|\n"
	for _, bug := range bugs {
		var versions []string
		for _, r := range bug.versions {
			versions = append(versions, fmt.Sprintf("%v, fixed in %v", r.first, r.fixed))
		}
		table += fmt.Sprintf("| %s | %s | %s | %s |\n", cmp.Or(bug.Number, "none"),
			cmp.Or(strings.Join(versions, "; "), "all"), cmp.Or(strings.Join(bug.gpus, ", "), "all"), bug.Description)
	}

	page, err := os.ReadFile("../../../docs/cublaslt.md")
	testkit.OK(t, err)
	if !strings.Contains(strings.ReplaceAll(string(page), "\r\n", "\n"), table+"\n") {
		t.Errorf("docs/cublaslt.md must have this table:\n%s", table)
	}
}
