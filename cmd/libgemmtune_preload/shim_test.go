//go:build linux

package shim

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	sgemm  = "13 cublasSgemm_v2"
	matmul = "13 cublasLtMatmul"
	noPlan = "no decision yet"
)

func TestACallIsPassedOnUntilItHasADecision(t *testing.T) {
	b := newSandbox(t)
	program := []string{built("scenarios"), "ones", "misaligned_bias"}
	first := b.exec(program...)
	first.wantCounts(t, 0, map[string]int{noPlan: 2})
	first.wantReached(t, sgemm, matmul)

	b.decideAll(program[0], program[1:]...)
	second := b.exec(program...)
	second.wantCounts(t, 2, nil)
	second.wantReached(t)
}

func TestWhatIsNotUnderstoodGoesToTheRealLibrary(t *testing.T) {
	b := newSandbox(t)
	b.decideAll(built("scenarios"), "ones", "misaligned_bias", "interleaved")

	o := b.exec(built("scenarios"), "unsupported", "interleaved")
	o.wantCounts(t, 0, map[string]int{
		"math mode": 1, "alpha and beta are in the GPU's memory": 1, "number of SMs": 1, "per-thread": 1,
		"attribute 15 of a cublasLtMatmulDesc_t": 1, "attribute 45 of": 1, "FP64": 1, "handle is invalid": 1,
		"arguments are invalid": 1, "within the output's range": 1,
	})
	o.wantReached(t, sgemm, sgemm, sgemm, sgemm, matmul, matmul, "13 cublasGemmEx", sgemm, sgemm)
}

func TestASeparateCIsServedOnlyIfItIsLikeDAndApartFromIt(t *testing.T) {
	b := newSandbox(t)
	b.decideAll(built("scenarios"), "residual")

	o := b.exec(built("scenarios"), "residual", "odd_residuals")
	o.wantCounts(t, 1, map[string]int{"C differs from D": 2, "within the output's range": 1})
	o.wantReached(t, matmul, matmul, matmul)
}

func TestAProgramWithNoGEMMNeverStartsGo(t *testing.T) {
	o := newSandbox(t).exec(built("scenarios"), "untouched")
	wantText(t, o.stderr, "no GEMM call")
}

func TestTheRealLibraryIsReachedOnceHoweverTheShimIsListed(t *testing.T) {
	b := newSandbox(t)
	shim, err := os.ReadFile(b.shim())
	ok(t, err)
	ok(t, os.WriteFile(b.path("copy.so"), shim, 0o700))
	ok(t, os.Symlink(b.shim(), b.path("link.so")))

	for _, list := range []string{b.shim() + " " + b.shim(), b.shim() + ":./copy.so", "./link.so"} {
		o := b.with("LD_PRELOAD="+list).run(built("scenarios"), "wander", "ones", "misaligned_bias")
		o.wantReached(t, sgemm, matmul)
		if o.stderr != "" {
			t.Errorf("with %s, the library printed %q", list, o.stderr)
		}
	}

	alone := b.with("LD_PRELOAD=./copy.so").run(built("scenarios"), "ones", "misaligned_bias")
	alone.wantReached(t, sgemm, matmul)
	if strings.Count(alone.stderr, "needs the libgemmtune.so") != 1 {
		t.Errorf("without its engine, the library printed %q", alone.stderr)
	}
}

func TestEachPluginReachesItsOwnVersionOfCuBLAS(t *testing.T) {
	b := newSandbox(t)
	o := b.exec(built("plugins"), built("12/plugin.so"), built("13/plugin.so"), built("11/plugin.so"), built("12/plugin.so"))
	var want []string
	for _, major := range []string{"12", "13", "11", "12"} {
		want = append(want, major+" cublasSgemm_v2", major+" cublasLtMatmul")
	}
	o.wantReached(t, want...)
	o.wantCounts(t, 0, map[string]int{noPlan: 6}) // version 11 never enters the shim

	unversioned := b.exec(built("plugins"), built("0/plugin.so"))
	unversioned.wantReached(t, "0 cublasSgemm_v2", "0 cublasLtMatmul")
	unversioned.wantCounts(t, 0, map[string]int{noPlan: 2})
}

func TestAForkedChildIsServedOnlyIfItStartsGoItself(t *testing.T) {
	b := newSandbox(t)
	b.decideAll(built("scenarios"), "ones")

	// The first child is forked before the parent's first GEMM, and the second after it.
	o := b.exec(built("scenarios"), "fork_and_multiply", "ones", "fork_and_multiply", "ones")
	o.wantCounts(t, 3, nil)
	o.wantReached(t, sgemm)
}

func TestThreadsAndProcessesShareADatabase(t *testing.T) {
	b := newSandbox(t)
	program := []string{"sh", "-c", `"$0" threads & first=$!; "$0" threads && wait $first`, built("scenarios")}
	b.exec(program...).wantCounts(t, 0, map[string]int{noPlan: 1600})
	b.decideAll(program[0], program[1:]...)
	b.exec(program...).wantCounts(t, 1600, nil)
}

func TestAHandlerThatUsesMuchStackDoesNotCrashAServedCall(t *testing.T) {
	b := newSandbox(t)
	b.decideAll(built("scenarios"), "ones")
	b.exec(built("scenarios"), "under_alarms").wantReached(t)
}

func TestTheShimRemembersABoundedNumberOfCalls(t *testing.T) {
	b := newSandbox(t)
	o := b.exec("env", "-u", "STANDIN_LOG", built("scenarios"), "many_calls")
	o.wantCounts(t, 0, map[string]int{"GEMM is empty": 1 << 16, "too many different calls": 66000 - 1<<16})
}

func TestOnlyThePrimaryContextIsServed(t *testing.T) {
	b := newSandbox(t)
	b.decideAll(built("scenarios"), "ones")

	// With any driver loaded, the matrices may be in a GPU's memory, so GEMMTUNE_DEVICE=host must not apply.
	for context, reason := range map[string]string{"none": "no current", "own": "not the GPU's primary", "primary": "opening cuda:0"} {
		o := b.exec("env", "LD_PRELOAD="+b.shim()+":"+built("driver/libcuda.so.1"), "STANDIN_CONTEXT="+context, built("scenarios"), "ones")
		o.wantCounts(t, 0, map[string]int{reason: 1})
		o.wantReached(t, sgemm)
	}
	b.with("GEMMTUNE_DEVICE=").exec(built("scenarios"), "ones").wantCounts(t, 0, map[string]int{"not loaded CUDA's driver": 1})
}

func TestTheFirstGEMMMayComeFromALibrarysConstructor(t *testing.T) {
	b := newSandbox(t).with("SCENARIO_AT_LOAD=ones", "STANDIN_CONTEXT=primary")
	o := b.exec("env", "LD_PRELOAD="+b.shim()+":"+built("driver/libcuda.so.1"), built("plugins"), built("13/plugin.so"))
	o.wantCounts(t, 0, map[string]int{"opening cuda:0": 3})
}

func TestPolicies(t *testing.T) {
	t.Run("tune", func(t *testing.T) {
		newSandbox(t).exec("--on-miss=tune", "--effort=quick", built("scenarios"), "ones").wantCounts(t, 1, nil)
	})
	t.Run("background", func(t *testing.T) {
		o := newSandbox(t).exec("--on-miss=background", "--effort=quick", built("scenarios"), "until_served")
		if o.summary.Served != 1 || o.summary.PassedOn == 0 {
			t.Errorf("want calls passed on, and then one served:\n%s", o.stderr)
		}
	})
	t.Run("fail", func(t *testing.T) {
		o := newSandbox(t).exec("--on-miss=fail", built("scenarios"), "refused", "refused")
		o.wantCounts(t, 0, nil)
		wantText(t, o.stderr, "2 refused")
		o.wantReached(t)
		if strings.Count(o.stderr, "5x7x9:f32") != 1 {
			t.Errorf("want the shape named once:\n%s", o.stderr)
		}
	})
}

func TestABadSettingIsReportedAndHarmsNoCall(t *testing.T) {
	b := newSandbox(t)
	ok(t, os.WriteFile(b.path("notes.txt"), []byte("not a database\n"), 0o600))
	for setting, message := range map[string]string{
		"GEMMTUNE_ON_MISS=sometimes":                     `"sometimes"`,
		"GEMMTUNE_PRELOAD_MEMORY=1G":                     `"1G"`,
		"GEMMTUNE_PRELOAD_EFFORT=heroic":                 `"heroic"`,
		"GEMMTUNE_PRELOAD_EXCLUDE=cpu,[":                 `"["`,
		"GEMMTUNE_FROZEN=maybe":                          `"maybe"`,
		"GEMMTUNE_DB=notes.txt":                          "notes.txt",
		"GEMMTUNE_PRELOAD_JOURNAL=" + b.path("no/where"): "not counted",
	} {
		o := b.with("LD_PRELOAD="+b.shim(), setting).run(built("scenarios"), "ones", "misaligned_bias")
		o.wantReached(t, sgemm, matmul)
		if strings.Count(o.stderr, "gemmtune: ") != 1 || !strings.Contains(o.stderr, message) {
			t.Errorf("with %s, the library printed %q", setting, o.stderr)
		}
	}
}

func TestTheShimExportsOnlyWhatItIntercepts(t *testing.T) {
	names := exportedFunctions(t, newSandbox(t).shim())
	want := exportedFunctions(t, filepath.Join(scratch, "13/libcublas.so.13"))
	want = append(slices.DeleteFunc(want, func(name string) bool { return !strings.Contains(strings.ToLower(name), "gemm") }), "cublasLtMatmul")
	slices.Sort(want)
	if !slices.Equal(names, want) {
		t.Errorf("the shim exports %q, want %q", names, want)
	}
}
