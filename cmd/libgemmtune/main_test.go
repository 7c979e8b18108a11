//go:build cgo && linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestCProgramsUseTheLibrary(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "GEMMTUNE_") {
			t.Setenv(name, "")
		}
	}
	libraryDir := t.TempDir()
	runIn(t, ".", "go", "build", "-buildmode=c-shared", "-o", filepath.Join(libraryDir, "libgemmtune.so"), ".")

	// The released header stands for a program that was built before an upgrade of the library.
	// The current header stands for one that is built again after it.
	const currentHeader, releasedHeader = "-I.", "-Itestdata/released"
	for _, program := range []struct{ name, source, header string }{
		{"current client", "testdata/client.c", currentHeader},
		{"current client of FP8", "testdata/fp8.c", currentHeader},
		{"current client of grouped shapes", "testdata/groups.c", currentHeader},
		{"current client of fused epilogues", "testdata/fused.c", currentHeader},
		{"released client with the released header", "testdata/released/client.c", releasedHeader},
		{"released client with the current header", "testdata/released/client.c", currentHeader},
		{"released layout in the released header", "testdata/released/layout.c", releasedHeader},
		{"released layout in the current header", "testdata/released/layout.c", currentHeader},
		{"released version", "testdata/released/version.c", releasedHeader},
		{"released environment variables", "testdata/released/environment.c", releasedHeader},
	} {
		t.Run(program.name, func(t *testing.T) {
			dir := t.TempDir()
			binary := filepath.Join(dir, "program")
			runIn(t, ".", "cc", "-std=c11", "-Wall", "-Wno-unused-value", "-Werror", program.header, program.source,
				"-o", binary, "-pthread", "-L"+libraryDir, "-lgemmtune", "-Wl,-rpath,"+libraryDir)
			runIn(t, dir, binary, filepath.Join(dir, "test.db"))
		})
	}

	t.Run("signals and forks", func(t *testing.T) {
		dir := t.TempDir()
		binary := filepath.Join(dir, "program")
		runIn(t, ".", "cc", "-std=gnu11", "-Wall", "-Wno-unused-value", "-Werror", currentHeader, "testdata/signals.c",
			"-o", binary, "-pthread", "-ldl")
		runIn(t, dir, binary, filepath.Join(dir, "test.db"), filepath.Join(libraryDir, "libgemmtune.so"))
	})
}

// runIn runs a program in a directory, and ends the test if the program fails.
func runIn(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
}
