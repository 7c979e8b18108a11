//go:build linux

package shim

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// exportedFunctions returns the sorted names of the functions that a library defines.
func exportedFunctions(t *testing.T, path string) (names []string) {
	file, err := elf.Open(path)
	ok(t, err)
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	ok(t, err)
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF && elf.ST_TYPE(symbol.Info) == elf.STT_FUNC {
			names = append(names, symbol.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func source(t *testing.T, name string) string {
	text, err := sources.ReadFile("src/" + name)
	ok(t, err)
	return string(text)
}

// functionsLookedUp returns the functions whose names a source file passes to find_function.
func functionsLookedUp(t *testing.T, file string) (table dl.Table) {
	for _, match := range regexp.MustCompile(`find_function\([\w.]+, "(\w+)"\)`).FindAllStringSubmatch(source(t, file), -1) {
		table.Func(match[1])
	}
	if len(table) == 0 {
		t.Fatalf("%s looks up no function", file)
	}
	return table
}

func TestConstantsAndNamesMatchNVIDIAs(t *testing.T) {
	values := map[string]uintptr{}
	for _, match := range regexp.MustCompile(`(?m)^  (\w+) = (-?\d+),$`).FindAllStringSubmatch(source(t, "cublas_abi.h"), -1) {
		name, prefix := match[1], "CUBLAS_"
		switch word, _, _ := strings.Cut(name, "_"); word {
		case "R":
			prefix = "CUDA_"
		case "MATMUL", "MATRIX", "EPILOGUE":
			prefix = "CUBLASLT_"
		}
		values[prefix+name+" == "+match[2]] = 1
	}
	if len(values) < 30 {
		t.Fatalf("only %d constants were found", len(values))
	}
	testkit.ABI{Header: "cublasLt.h", Library: "libcublasLt.so", Funcs: functionsLookedUp(t, "cublaslt.c"), Values: values}.Check(t)
	testkit.ABI{Header: "cublas_v2.h", Library: "libcublas.so", Funcs: functionsLookedUp(t, "cublas.c")}.Check(t)
	testkit.ABI{Header: "cuda.h", Library: "libcuda.so", Funcs: functionsLookedUp(t, "driver.c")}.Check(t)
}

var (
	pointerType = regexp.MustCompile(`\*|Handle_t|Desc_t|Layout_t|Stream_t`)
	wideType    = regexp.MustCompile(`int64_t|long long|size_t`)
)

// passing says how each parameter of a C function is passed: as a pointer, or as an integer of 32 or 64 bits.
func passing(parameters string) (kinds []string) {
	for parameter := range strings.SplitSeq(parameters, ",") {
		switch {
		case pointerType.MatchString(parameter):
			kinds = append(kinds, "pointer")
		case wideType.MatchString(parameter):
			kinds = append(kinds, "64")
		default:
			kinds = append(kinds, "32")
		}
	}
	return kinds
}

func TestParameterListsMatchNVIDIAs(t *testing.T) {
	roots := filepath.SplitList(os.Getenv("GEMMTUNE_TEST_CUDA"))
	if len(roots) == 0 {
		t.Skip("GEMMTUNE_TEST_CUDA names no CUDA headers")
	}
	preprocess := func(args ...string) string {
		text, err := exec.Command("cc", append([]string{"-E", "-P"}, args...)...).Output()
		ok(t, err)
		return string(text)
	}
	definitions := regexp.MustCompile(`int intercept_(\w+)_UNVERSIONED \(([^)]*)\)`).
		FindAllStringSubmatch(preprocess("src/cublas.c", "src/cublaslt.c"), -1)
	if len(definitions) != 15 {
		t.Fatalf("%d functions were found", len(definitions))
	}

	for _, root := range roots {
		include := filepath.Join(root, "include")
		header := preprocess("-xc++", "-I", include, filepath.Join(include, "cublasLt.h"))
		for _, ours := range definitions {
			theirs := regexp.MustCompile(`\b` + ours[1] + `\(([^)]*)\);`).FindStringSubmatch(header)
			if theirs == nil || !slices.Equal(passing(ours[2]), passing(theirs[1])) {
				t.Errorf("%s: the shim has %s, and the header %q", root, ours[0], theirs)
			}
		}
	}
}
