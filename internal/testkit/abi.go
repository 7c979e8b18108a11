package testkit

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/dl"
)

// ABI lists what a Go binding assumes about a C library.
type ABI struct {
	// Header and Library are the file names of the library's C header and of its shared object.
	Header, Library string
	// Funcs lists the functions that the binding calls.
	Funcs dl.Table
	// Older names the functions for which the binding deliberately uses an earlier version than the header does.
	Older []string
	// Values maps constant C expressions to the values that the binding assumes for them.
	Values map[string]uintptr
}

// Check compares the ABI with each CUDA installation in the path list GEMMTUNE_TEST_CUDA. An installation is a
// folder that holds include and lib/stubs. Check needs a C++ compiler, and skips the test if the list is empty.
func (a ABI) Check(t *testing.T) {
	roots := filepath.SplitList(os.Getenv("GEMMTUNE_TEST_CUDA"))
	if len(roots) == 0 {
		t.Skip("GEMMTUNE_TEST_CUDA names no CUDA headers")
	}

	source := a.valueAssertions() + a.versionAssertions()
	for _, root := range roots {
		compiler := exec.Command("c++", "-std=c++17", "-fsyntax-only", "-I", filepath.Join(root, "include"), "-xc++", "-")
		compiler.Stdin = strings.NewReader(source)
		if output, err := compiler.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", root, err, output)
		}

		exported := exportedSymbols(t, filepath.Join(root, "lib", "stubs", a.Library))
		for _, f := range a.Funcs {
			if !exported[f.Name] {
				t.Errorf("%s: %s does not export %s", root, a.Library, f.Name)
			}
		}
	}
}

// valueAssertions returns C++ source that includes the header, and compiles only if all of a.Values are right.
func (a ABI) valueAssertions() string {
	source := fmt.Sprintf("#include <cstddef>\n#include <%s>\n", a.Header)
	for expression, value := range a.Values {
		source += fmt.Sprintf("static_assert((%s) == %d);\n", expression, value)
	}
	return source
}

// versionAssertions returns C++ source that compiles only if the binding uses the header's version of each
// function. The header selects a version with a macro, which maps a plain name such as cuMemAlloc to cuMemAlloc_v2.
func (a ABI) versionAssertions() string {
	source := "#include <type_traits>\n"
	for _, f := range a.Funcs {
		if slices.Contains(a.Older, f.Name) {
			continue
		}
		plain := strings.TrimSuffix(f.Name, "_v2")
		source += fmt.Sprintf("static_assert(std::is_function_v<decltype(%s)>);\n", plain)
		if f.Name != plain {
			source += fmt.Sprintf("static_assert(&%s == &%s);\n", plain, f.Name)
		} else {
			source += fmt.Sprintf("#ifdef %s\n#error %[1]s has a later version\n#endif\n", plain)
		}
	}
	return source
}

// exportedSymbols returns a map that is true for each symbol that a shared object defines.
func exportedSymbols(t *testing.T, path string) map[string]bool {
	file, err := elf.Open(path)
	OK(t, err)
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	OK(t, err)
	names := map[string]bool{}
	for _, symbol := range symbols {
		names[symbol.Name] = symbol.Section != elf.SHN_UNDEF
	}
	return names
}
