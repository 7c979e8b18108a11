//go:build !race

// The race detector reserves more address space than these tests allow.

package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// outputInLittleMemory runs tune on the host device in about 3 GB of address space, and expects it to fail.
func outputInLittleMemory(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", `ulimit -v 3000000 && exec tune "$@"`, "sh"}, args...)...)
	// Each thread takes address space, so the last two variables keep the need the same on any number of cores.
	cmd.Env = append(cmd.Environ(),
		"GEMMTUNE_DEVICE=host", "GEMMTUNE_DB="+filepath.Join(t.TempDir(), "test.db"), "GOMAXPROCS=2", "MALLOC_ARENA_MAX=1")
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != exitFailed || strings.Contains(string(output), "goroutine") {
		t.Fatalf("got %v:\n%.2000s", err, output)
	}
	return string(output)
}

func TestAShapeThatTheHostHasNoMemoryForFailsWithAnError(t *testing.T) {
	for _, command := range []string{"run", "check", "bench"} {
		output := outputInLittleMemory(t, command, "--shape=1x40000x40000", "--shape=2x2x2")
		wentOn := strings.Contains(output, "[2/2] 2x2x2")
		if !wentOn || !strings.Contains(output, "the host cannot spare") || strings.Contains(output, "worker") {
			t.Errorf("tune %s printed:\n%s", command, output)
		}
	}
}

func TestAWorkerThatRunsOutOfMemoryGivesOneLineAndNoCandidateIsBlamed(t *testing.T) {
	t.Setenv("HAZARDS", "hoard")
	output := outputInLittleMemory(t, "run", "--effort=quick",
		"--shape=9x9x16", "--shape=4x4x13", "--shape=3x4x13", "--shape=2x4x13", "--shape=2x2x2")
	const want = `[2/5] 4x4x13:bf16:nn
4x4x13:bf16:nn: skipped, because the worker on host ran out of host memory
[3/5] 3x4x13:bf16:nn
3x4x13:bf16:nn: skipped, because the worker on host ran out of host memory
[4/5] 2x4x13:bf16:nn
2x4x13:bf16:nn: skipped, because the worker on host ran out of host memory
[5/5] 2x2x2:bf16:nn
2 tuned,`
	if !strings.Contains(output, want) {
		t.Errorf("got:\n%s", output)
	}
}
