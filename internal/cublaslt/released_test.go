package cublaslt

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

// Each environment variable that a release has searched under must still lead to the library.
// Add to the table, and never remove or change a row.
func TestReleasedVariablesLeadToTheLibrary(t *testing.T) {
	for _, variable := range []struct {
		name          string
		value, folder string // the variable's value and the library's folder, under a temporary one
	}{
		{"VIRTUAL_ENV", "venv", "venv/lib/python3.12/site-packages/nvidia/cublas/lib"},
		{"CONDA_PREFIX", "conda", "conda/lib"},
		{"CUDA_HOME", "cuda", "cuda/lib64"},
		{"CUDA_PATH", "cuda", "cuda/lib64"},
		{"PATH", "cuda/bin", "cuda/lib64"},
		{"HOME", "home", "home/.local/lib/python3.12/site-packages/nvidia/cublas/lib"},
	} {
		t.Run(variable.name, func(t *testing.T) {
			root := t.TempDir()
			folder := filepath.Join(root, variable.folder)
			testkit.OK(t, os.MkdirAll(folder, 0o700))
			t.Setenv(variable.name, filepath.Join(root, variable.value))

			for goos, file := range map[string]string{"linux": "libcublasLt.so.12", "windows": "cublasLt64_12.dll"} {
				library := filepath.Join(folder, file)
				testkit.OK(t, os.WriteFile(library, nil, 0o600))
				if found := search("", goos, os.Getenv); !slices.Contains(found, library) {
					t.Errorf("the search finds %q, and not %s", found, library)
				}
			}
		})
	}
}
