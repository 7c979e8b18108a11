package autotune

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/internal/candidates/cublaslt"
)

// staleCommand returns the engine's [Staleness.Command].
func (e *Engine) staleCommand() string {
	o := e.options
	if e.databases.Writable.Path() == "" {
		return ""
	}
	if o.DB != "" || os.Getenv("GEMMTUNE_DB") != "" {
		o.DB = e.databases.Writable.Path()
	}
	// A program such as PyTorch brings its own cuBLASLt, which the command's search might not find first.
	if o.CuBLASLt == "" && e.families.Member(cublaslt.Spec.Name) != nil {
		mappings, _ := os.ReadFile("/proc/self/maps") // without it, the command searches as the engine did
		o.CuBLASLt = loadedCuBLASLt(string(mappings))
	}
	return o.tuneCommandLine()
}

var cublasltMapping = regexp.MustCompile(`(?m) (/.*/libcublasLt\.so[.\d]*)$`)

// loadedCuBLASLt returns the path of cuBLASLt in a process's memory map, or "" unless there is exactly one.
func loadedCuBLASLt(mappings string) (path string) {
	for _, match := range cublasltMapping.FindAllStringSubmatch(mappings, -1) {
		if path != "" && match[1] != path {
			return ""
		}
		path = match[1]
	}
	return path
}

// tuneCommandLine returns the shell command that finds the same stale decisions as an engine with these resolved
// options, and stores decisions that are fresh for it. It returns "" if there is no such command.
func (o Options) tuneCommandLine() string {
	if len(o.Families) > 0 || len(o.ReadOnlyFS) > 0 || o.AllTiers {
		return ""
	}

	var words []string
	if o.Frozen {
		words = append(words, "GEMMTUNE_FROZEN=0") // the shell may have the variable that froze the program
	}
	if len(o.Aliases) > 0 {
		var aliases []string
		for _, model := range slices.Sorted(maps.Keys(o.Aliases)) {
			aliases = append(aliases, model+"="+o.Aliases[model])
		}
		words = append(words, "GEMMTUNE_ALIASES="+shellQuote(strings.Join(aliases, ",")))
	}

	words = append(words, "tune", "run", "--stale")
	add := func(arguments ...string) {
		for _, argument := range arguments {
			words = append(words, shellQuote(argument))
		}
	}
	addIf := func(needed bool, arguments ...string) {
		if needed {
			add(arguments...)
		}
	}
	addIf(o.Device != "cuda:0", "--device", o.Device)
	addIf(o.DB != "", "--db", o.DB)
	for _, path := range o.ReadOnly {
		add("--read-only", absoluteIfExists(path))
	}
	addIf(o.NoShipped, "--no-shipped")
	addIf(o.CuBLASLt != "", "--cublaslt", absoluteIfExists(o.CuBLASLt))
	for _, pattern := range o.Exclude {
		add("--exclude", pattern)
	}
	addIf(o.Effort != Normal, "--effort", o.Effort.String())
	addIf(o.Budget != 0, "--shape-budget", o.Budget.String())
	addIf(o.MaxWorkspace != 0, "--max-workspace", strconv.Itoa(o.MaxWorkspace))
	addIf(o.WarmCache, "--warm-cache")
	addIf(o.BackToBack, "--back-to-back")
	addIf(o.BatchInvariant, "--batch-invariant")
	return strings.Join(words, " ")
}

// absoluteIfExists makes a path work from any folder. It leaves alone what names no file, such as [Off].
func absoluteIfExists(path string) string {
	if _, err := os.Stat(path); err != nil {
		return path
	}
	absolute, _ := filepath.Abs(path)
	return cmp.Or(absolute, path)
}

var plainWord = regexp.MustCompile(`^[\w/.:=,+-]+$`)

// shellQuote returns text as one word of a POSIX shell.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
