//go:build cgo && linux

package main

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestACProgramUsesTheLibrary(t *testing.T) {
	dir := t.TempDir()
	client := filepath.Join(dir, "client")
	for _, args := range [][]string{
		{"go", "build", "-buildmode=c-shared", "-o", filepath.Join(dir, "libgemmtune.so"), "."},
		{"cc", "-std=c11", "-Wall", "-Wno-unused-value", "-Werror", "-I.", "testdata/client.c", "-o", client, "-pthread", "-L" + dir, "-lgemmtune", "-Wl,-rpath," + dir},
		{client, filepath.Join(dir, "test.db")},
	} {
		if output, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", args[0], err, output)
		}
	}
}
