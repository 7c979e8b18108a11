//go:build linux

package shim

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/internal/journal"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload/input"
)

// The sources are embedded so that the tests also run on a GPU machine that has no checkout.
//
//go:embed src testdata
var sources embed.FS

var ok = testkit.OK

// scratch holds everything that is built once for all the tests.
var scratch string

func TestMain(m *testing.M) {
	hostArch, err := exec.Command("go", "env", "GOHOSTARCH").Output()
	if err == nil && strings.TrimSpace(string(hostArch)) != runtime.GOARCH {
		fmt.Println("skipped under an emulator, because the C compiler builds for another machine")
		return
	}
	if scratch, err = os.MkdirTemp("", "shim-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	if err := os.CopyFS(scratch, sources); err != nil {
		panic(err)
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "GEMMTUNE_") && !strings.HasPrefix(name, "GEMMTUNE_TEST_") {
			os.Unsetenv(name)
		}
	}
	m.Run()
}

func commandError(program string, args ...string) error {
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %q: %w\n%s", program, args, err, output)
	}
	return nil
}

// compile builds a file of testdata into the scratch folder.
func compile(source, output string, flags ...string) error {
	output = filepath.Join(scratch, output)
	args := []string{"-std=gnu11", "-O2", "-Wall", "-Werror", "-fPIC", "-o", output, filepath.Join(scratch, "testdata", source)}
	return cmp.Or(os.MkdirAll(filepath.Dir(output), 0o777), commandError("cc", slices.Concat(args, flags, []string{"-lm", "-ldl", "-pthread"})...))
}

// linkWith returns the flags that link a program with the cuBLAS of a major version in a folder.
func linkWith(folder, major string) []string {
	return []string{"-L" + folder, "-Wl,-rpath," + folder, "-l:libcublas.so." + major, "-l:libcublasLt.so." + major}
}

// buildStandIn builds a stand-in cuBLAS of a major version, and the test programs for it, in a folder of that name.
// The version 0 has no symbol versions.
func buildStandIn(major string) error {
	folder := filepath.Join(scratch, major)
	library := func(name string, flags ...string) error {
		flags = append(flags, "-shared", "-DMAJOR="+major, "-Wl,-Bsymbolic", "-Wl,-soname,"+name+".so."+major)
		if major != "0" {
			flags = append(flags, "-Wl,--default-symver")
		}
		return compile("standin.c", filepath.Join(major, name+".so."+major), flags...)
	}
	link := linkWith(folder, major)
	err := cmp.Or(
		library("libcublasLt", "-DLT"),
		library("libcublas", "-L"+folder, "-Wl,-rpath,"+folder, "-l:libcublasLt.so."+major),
		compile("scenarios.c", filepath.Join(major, "plugin.so"), append(link, "-shared")...),
	)
	if major != "13" {
		return err
	}
	return cmp.Or(err,
		compile("scenarios.c", "scenarios", link...),
		compile("random_calls.c", "random_calls", link...),
		compile("host_cost.c", "host_cost", link...),
		compile("rows.c", "rows", link...),
		compile("layers.c", "layers", link...),
	)
}

// buildAll returns the folder of tune and the libraries. GEMMTUNE_TEST_BUILD may name one that is built already.
var buildAll = sync.OnceValues(func() (folder string, err error) {
	folder = os.Getenv("GEMMTUNE_TEST_BUILD")
	if folder == "" {
		folder = filepath.Join(scratch, "build")
		err = commandError("../../scripts/build", folder)
	}
	return folder, cmp.Or(err,
		buildStandIn("0"), buildStandIn("11"), buildStandIn("12"), buildStandIn("13"),
		compile("plugins.c", "plugins"),
		compile("standin_driver.c", "driver/libcuda.so.1", "-shared", "-Wl,-soname,libcuda.so.1"),
	)
})

// built returns the path of a test program.
func built(name string) string { return filepath.Join(scratch, name) }

// sandbox is a folder in which programs run, with a database of its own.
type sandbox struct {
	t   testing.TB
	dir string
	// product is the folder of tune and the libraries.
	product string
	device  string
	env     []string
}

func newSandbox(t testing.TB) *sandbox {
	if _, err := exec.LookPath("cc"); err != nil {
		testkit.Missing(t, err)
	}
	product, err := buildAll()
	ok(t, err)
	b := &sandbox{t: t, dir: t.TempDir(), product: product, device: "host"}
	b.env = []string{"GEMMTUNE_DEVICE=host", "GEMMTUNE_NO_SHIPPED=1", "GEMMTUNE_DB=" + b.path("decisions.jsonl"), "STANDIN_LOG=" + b.path("calls")}
	return b
}

func (b *sandbox) path(name string) string { return filepath.Join(b.dir, name) }
func (b *sandbox) tune() string            { return filepath.Join(b.product, "tune") }
func (b *sandbox) shim() string            { return filepath.Join(b.product, "libgemmtune_preload.so") }

// with returns a copy of the sandbox that has more environment variables.
func (b sandbox) with(variables ...string) *sandbox {
	b.env = slices.Concat(b.env, variables)
	return &b
}

func (b *sandbox) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.t.Context(), program, args...)
	cmd.Dir = b.dir
	cmd.Env = append(os.Environ(), b.env...)
	return cmd
}

// outcome is what a command left behind.
type outcome struct {
	stdout, stderr string
	state          *os.ProcessState
	// reached lists the calls that reached the stand-in, such as "13 cublasGemmEx".
	reached []string
	summary journal.Summary
}

// try runs a command that may fail.
func (b *sandbox) try(program string, args ...string) outcome {
	b.t.Helper()
	var stdout, stderr strings.Builder
	cmd := b.command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		b.t.Fatal(err)
	}

	o := outcome{stdout: stdout.String(), stderr: stderr.String(), state: cmd.ProcessState}
	o.reached = strings.FieldsFunc(string(b.take("calls")), func(r rune) bool { return r == '\n' })
	if report := b.take("report.json"); report != nil {
		ok(b.t, json.Unmarshal(report, &o.summary))
	}
	return o
}

// take returns a file's contents and removes it, or returns nil if there is none.
func (b *sandbox) take(name string) []byte {
	data, err := os.ReadFile(b.path(name))
	if os.IsNotExist(err) {
		return nil
	}
	ok(b.t, cmp.Or(err, os.Remove(b.path(name))))
	return data
}

// run runs a command that must succeed.
func (b *sandbox) run(program string, args ...string) outcome {
	b.t.Helper()
	o := b.try(program, args...)
	if !o.state.Success() {
		b.t.Fatalf("%s %q: %v\n%s", program, args, o.state, o.stderr)
	}
	return o
}

// exec runs 'tune exec' with a report. It tunes nothing afterwards, unless the arguments give a budget.
func (b *sandbox) exec(args ...string) outcome {
	b.t.Helper()
	return b.run(b.tune(), slices.Concat([]string{"exec", "--report=report.json", "--budget=0"}, args)...)
}

// decideAll runs a program to learn its shapes, and then stores a decision for each that makes the shim serve it.
// Nothing is timed, so a busy machine cannot disturb it. The winner is a random one of the shape's candidates.
func (b *sandbox) decideAll(program string, args ...string) {
	b.t.Helper()
	b.with("LD_PRELOAD="+b.shim(), "GEMMTUNE_MISS_FILE="+b.path("misses.csv")).run(program, args...)
	missed, err := input.Read(bytes.NewReader(b.take("misses.csv")), input.Options{})
	ok(b.t, err)

	engine, err := autotune.Open(autotune.Options{Device: b.device, DB: autotune.InMemory, NoShipped: true, OnMiss: autotune.Untimed})
	ok(b.t, err)
	defer func() { ok(b.t, engine.Close()) }()
	random := rand.New(rand.NewPCG(1, 2))
	decisions := store.InMemory()
	for _, item := range missed.Items {
		plan, err := engine.Dispatch(item.Shape)
		ok(b.t, err)
		ok(b.t, decisions.Put(b.t.Context(), testkit.Rigged(plan.Decision(), random)))
	}
	ok(b.t, store.Rewrite(b.t.Context(), b.path("decisions.jsonl"), func(*store.DB) (*store.DB, error) { return decisions, nil }))
}

func (o outcome) wantCounts(t testing.TB, served int, passedOn map[string]int) {
	t.Helper()
	unmatched := slices.Clone(o.summary.Reasons)
	for reason, calls := range passedOn {
		i := slices.IndexFunc(unmatched, func(r journal.ReasonCount) bool { return strings.Contains(r.Reason, reason) && r.Calls == calls })
		if i < 0 {
			t.Fatalf("no reason has %q and %d calls:\n%s", reason, calls, o.stderr)
		}
		unmatched = slices.Delete(unmatched, i, i+1)
	}
	if o.summary.Served != served || len(unmatched) > 0 {
		t.Fatalf("want %d calls served and %v passed on, got:\n%s", served, passedOn, o.stderr)
	}
}

func (o outcome) wantReached(t testing.TB, calls ...string) {
	t.Helper()
	if !slices.Equal(o.reached, calls) {
		t.Errorf("the real library got %q, want %q", o.reached, calls)
	}
}

func wantText(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q is not in:\n%s", part, text)
	}
}
