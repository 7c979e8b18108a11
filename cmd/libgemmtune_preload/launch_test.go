//go:build linux

package shim

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/sm"
)

// compileStandInGPU builds standin_gpu.c as a library that has every function which some source files look up.
func (b *sandbox) compileStandInGPU(library string, callers ...string) {
	stubs := map[string]bool{}
	for _, file := range callers {
		text, err := os.ReadFile(file)
		if err != nil {
			b.t.Skip("the test needs the checkout")
		}
		for _, name := range regexp.MustCompile(`"(cu\w+)"`).FindAllSubmatch(text, -1) {
			stubs[fmt.Sprintf("__attribute__((weak)) int %s() { return 0; }", name[1])] = true
		}
	}
	ok(b.t, os.WriteFile(b.path("stubs.c"), []byte(strings.Join(slices.Collect(maps.Keys(stubs)), "\n")), 0o600))
	ok(b.t, compile("standin_gpu.c", library, b.path("stubs.c"), "-shared", "-Wl,-soname,"+filepath.Base(library)))
}

// onStandInGPU returns a sandbox whose driver is standin_gpu.c. Its database has one decision, for 16 tokens of
// layers.c, in which our kernel takes the given time and cuBLASLt 20 µs.
func onStandInGPU(t *testing.T, micros float64) *sandbox {
	b := newSandbox(t)
	b.compileStandInGPU("gpu/libcuda.so.1", "../../cuda/driver.go", "src/driver.c")
	b.compileStandInGPU("gpu/cublaslt.so", "../../internal/cublaslt/api.go")

	families, err := registry.Describe(family.Target{Capability: sm.Capability{Major: 9}}, map[string]string{"cublaslt": "13.1.0"})
	ok(t, err)
	shape := gemm.Shape{M: 16, N: 512, K: 1024, Type: gemm.BF16, TransB: true, Epilogue: gemm.Bias}
	decisions := store.InMemory()
	ok(t, decisions.Put(t.Context(), cache.Decision{
		Key:      cache.Key{Device: "Stand-in/sm90/132", Shape: shape.Canonical()},
		Families: families.Versions(),
		Method:   cache.Method{Effort: "normal", Graphs: true},
		Entrants: []cache.Entrant{
			{Family: "hopper", Name: "16x64_b2_split2_pdl", Outcome: cache.Finalist, Micros: micros, Samples: 15},
			{Family: "cublaslt", Name: "first", Default: true, Outcome: cache.Finalist, Micros: 20, Samples: 15},
		},
	}))
	ok(t, store.Rewrite(t.Context(), b.path("decisions.jsonl"), func(*store.DB) (*store.DB, error) { return decisions, nil }))
	return b.with("STANDIN_NO_MEMORY=1", "GEMMTUNE_CUBLASLT="+built("gpu/cublaslt.so"))
}

// layers runs layers.c under a policy.
func (b *sandbox) layers(policy string, calls ...string) outcome {
	b.t.Helper()
	preload := "LD_PRELOAD=" + b.shim() + ":" + built("gpu/libcuda.so.1")
	return b.exec(append([]string{"--on-miss=" + policy, "env", preload, built("layers")}, calls...)...)
}

// linesWith returns the lines that the stand-in driver printed for one kind of call.
func (o outcome) linesWith(word string) []string {
	return slices.DeleteFunc(strings.Split(o.stdout, "\n"), func(line string) bool { return !strings.HasPrefix(line, word) })
}

func TestTheShimLaunchesExactlyWhatGoWould(t *testing.T) {
	b := onStandInGPU(t, 10)
	usual := []string{"16,0,1,0", "16,7,1,16", "13,7,1,48"}
	unusual := []string{"16,7,0.5,0", "16,99,1,0", "16,7,1,8"} // scaled, captured and misaligned
	calls := slices.Concat(usual, unusual)

	// Under a policy that may race, every launch is made by Go.
	byShim, byGo := b.layers("untimed", calls...), b.layers("tune", calls...)
	byShim.wantCounts(t, 5, map[string]int{"not aligned": 1})
	if got, want := byShim.linesWith("launch"), byGo.linesWith("launch"); len(got) != 5 || !slices.Equal(got, want) {
		t.Errorf("the shim launched\n%s\nand Go\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}

	repeated := b.layers("untimed", slices.Concat(calls, usual)...)
	if more := len(repeated.linesWith("encode")) - len(byShim.linesWith("encode")); more != 0 || repeated.summary.Served != 8 {
		t.Errorf("%d calls were served, and the repeated ones had Go encode %d tensor maps", repeated.summary.Served, more)
	}
}

func TestAnInputWithinTheOutputIsPassedOn(t *testing.T) {
	// The output has 16,384 bytes, and the input 32,768.
	o := onStandInGPU(t, 10).layers("untimed", "16,7,1,0,16384", "16,7,1,0,-32768", "16,7,1,0,16368", "16,7,1,0,-32752")
	o.wantCounts(t, 2, map[string]int{"within the output's range": 2})
}

func TestAKernelThatPaysOnlyInAGraphIsNotLoadedUntilACapture(t *testing.T) {
	b := onStandInGPU(t, 19.8)
	eager := b.layers("untimed", "16,7,1,0", "13,7,1,0")
	eager.wantCounts(t, 0, map[string]int{"less than the host's cost": 1, "no kernel is known": 1})
	if loaded := eager.linesWith("load hopper"); len(loaded) > 0 {
		t.Errorf("the driver was asked to %q", loaded)
	}
	b.layers("untimed", "16,7,1,0", "16,99,1,0", "16,7,1,0").wantCounts(t, 1, map[string]int{"less than the host's cost": 2})
}

func TestAStreamOfAnotherContextIsPassedOn(t *testing.T) {
	o := onStandInGPU(t, 10).layers("tune", "16,7,1,0", "16,77,1,0", "16,88,1,0")
	o.wantCounts(t, 1, map[string]int{"green context, or in another": 2})
}

func TestAShareOfAGPUDoesNotGetTheWholeGPUsDecisions(t *testing.T) {
	b := onStandInGPU(t, 10)
	b.layers("untimed", "16,7,1,0").wantCounts(t, 1, nil)
	b.with("STANDIN_MPS_SHARE=1").layers("untimed", "16,7,1,0").wantCounts(t, 0, map[string]int{"no decision": 1})
}
