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

// ABI is what a binding assumes of a C library.
type ABI struct {
	Header, Library string
	Funcs           dl.Table
	// Older are the functions bound on purpose in an earlier version than the header's.
	Older []string
	// Values maps constant C expressions to what the binding takes them to be.
	Values map[string]uintptr
}

// Check compares the ABI with each CUDA installation in the path list GEMMTUNE_TEST_CUDA: folders
// that hold include and lib/stubs. It needs a C++ compiler.
func (a ABI) Check(t *testing.T) {
	roots := filepath.SplitList(os.Getenv("GEMMTUNE_TEST_CUDA"))
	if len(roots) == 0 {
		t.Skip("GEMMTUNE_TEST_CUDA names no CUDA headers")
	}
	var source strings.Builder
	fmt.Fprintf(&source, "#include <cstddef>\n#include <%s>\n", a.Header)
	for expression, value := range a.Values {
		fmt.Fprintf(&source, "static_assert((%s) == %d);\n", expression, value)
	}
	for _, root := range roots {
		compiler := exec.Command("c++", "-std=c++17", "-fsyntax-only", "-I", filepath.Join(root, "include"), "-xc++", "-")
		compiler.Stdin = strings.NewReader(source.String() + a.versionedNames())
		if output, err := compiler.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", root, err, output)
		}
		exported := exports(t, filepath.Join(root, "lib", "stubs", a.Library))
		for _, f := range a.Funcs {
			if !exported[f.Name] {
				t.Errorf("%s: %s does not export %s", root, a.Library, f.Name)
			}
		}
	}
}

// versionedNames asserts that each function has the signature that the header gives its plain name,
// which a macro may point at a "_v2".
func (a ABI) versionedNames() string {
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

func exports(t *testing.T, path string) map[string]bool {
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
