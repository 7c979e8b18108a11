//go:build unix

package job

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// runScripted runs a job whose workers are a shell script, and returns its log. The script starts when the worker has
// read its first request and has named a candidate. It can call send, and its $0 is the stand-in for /proc/vmstat.
func runScripted(t *testing.T, script string, shapes int) (log []string) {
	t.Helper()
	defer func(path string) { vmstatPath = path }(vmstatPath)
	vmstatPath = filepath.Join(t.TempDir(), "vmstat")
	testkit.OK(t, os.WriteFile(vmstatPath, []byte("pgfault 7\noom_kill 0\n"), 0o600))

	const start = `send() { printf '\036{"Kind":"%s","Text":"%s"}\n' "$1" "$2"; }; send ready cpu; read r; send turn mine; `
	results, _, err := Job{
		Devices:     []string{"host"},
		Command:     func(string) *exec.Cmd { return exec.Command("sh", "-c", start+script, vmstatPath) },
		HangTimeout: time.Minute,
		OnShape:     func(gemm.Shape, int, int) {},
		Log:         func(line string) { log = append(log, line) },
	}.Run(t.Context(), slices.Repeat([]gemm.Shape{{M: 1, N: 2, K: 3, Type: gemm.F32}}, shapes))
	if err != nil || len(results) != shapes {
		t.Fatalf("%s gave %d results and %v", script, len(results), err)
	}
	return log
}

func TestEachWayToRunOutOfMemoryGivesOneLine(t *testing.T) {
	const skipped = "1x2x3:f32:nn: skipped, because the worker on host ran out of host memory"
	says := func(line string) string { return `echo "` + line + `"; echo "goroutine 1 [running]:"; exit 2` }
	for script, want := range map[string]string{
		says("runtime: out of memory: cannot allocate 4194304-byte block (0 in use)"): skipped,
		says("fatal error: runtime: out of memory"):                                   skipped,
		says("fatal error: runtime: cannot allocate memory"):                          skipped,
		says("runtime: VirtualAlloc of 8192 bytes failed with errno=1455"):            skipped,
		says("terminate called after throwing an instance of 'std::bad_alloc'"):       skipped,
		says("runtime/cgo: pthread_create failed: Resource temporarily unavailable"):  skipped + " or threads",
		`echo oom_kill 1 >"$0"; kill -KILL $$`:                                        skipped,
	} {
		if log := runScripted(t, script, 1); !slices.Equal(log, []string{want}) {
			t.Errorf("%s gave %q", script, log)
		}
	}
}

func TestAShapeGetsANewWorkerIfAnOldOneRunsOutOfMemory(t *testing.T) {
	if log := runScripted(t, `send done; read r && echo "fatal error: out of memory"`, 2); len(log) > 0 {
		t.Errorf("got %q", log)
	}
}

func TestAnyOtherCrashKeepsItsStackTrace(t *testing.T) {
	log := runScripted(t, `echo "panic: not out of memory"; echo "goroutine 1 [running]:"; exit 2`, 1)
	if !slices.Contains(log, "goroutine 1 [running]:") {
		t.Errorf("got %q", log)
	}
}
