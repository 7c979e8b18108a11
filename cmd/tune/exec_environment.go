package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/internal/preload"
)

const (
	preloadLibrary = "libgemmtune_preload.so"
	engineLibrary  = "libgemmtune.so"
)

// environment returns the environment of the program that 'tune exec' runs. It turns the preload library on, and gives
// it the flags. The folder is for the journal.
func (f *execFlags) environment(cmd *cobra.Command, folder string) ([]string, error) {
	set, err := f.variables(cmd)
	if err != nil {
		return nil, err
	}
	getenv := func(name string) string {
		if value, found := set[name]; found {
			return value
		}
		return os.Getenv(name)
	}
	if err := preload.CheckSettings(getenv); err != nil {
		return nil, usageError{err}
	}
	// The workers that tune afterwards must use the effort and the exclusions that the program does.
	if err := inheritFlag(cmd, "effort", getenv(preload.EffortVariable)); err != nil {
		return nil, err
	}
	if err := inheritFlag(cmd, "exclude", getenv(preload.ExcludeVariable)); err != nil {
		return nil, err
	}

	folder, err = filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	library, err := preloadPath(folder)
	if err != nil {
		return nil, err
	}
	set[preload.JournalVariable] = folder
	// What was preloaded already stays first, as a sanitizer's runtime must.
	set["LD_PRELOAD"] = strings.TrimPrefix(os.Getenv("LD_PRELOAD")+":"+library, ":")

	env := os.Environ()
	for name, value := range set {
		env = append(env, name+"="+value) // the last value of a name counts
	}
	return env, nil
}

// variables returns the environment variables that stand for the flags. Their paths are absolute, because the program
// may change its directory.
func (f *execFlags) variables(cmd *cobra.Command) (map[string]string, error) {
	o := f.options
	if slices.ContainsFunc(o.Exclude, func(pattern string) bool { return strings.Contains(pattern, ",") }) {
		return nil, usagef("a pattern of --exclude has a comma, which no candidate's name has: repeat the flag instead")
	}
	db, err := dbPath(o.DB)
	if err != nil {
		return nil, err
	}
	readOnly := o.ReadOnly
	if readOnly == nil {
		readOnly = filepath.SplitList(os.Getenv("GEMMTUNE_READ_ONLY"))
	}
	var absoluteReadOnly []string
	for _, path := range readOnly {
		if strings.ContainsRune(absolute(path), filepath.ListSeparator) {
			return nil, usagef("the read-only path %s has a colon, so it cannot be passed in $GEMMTUNE_READ_ONLY", absolute(path))
		}
		absoluteReadOnly = append(absoluteReadOnly, absolute(path))
	}
	cuBLASLt := resolveCuBLASLt(o.CuBLASLt)
	if _, err := os.Stat(cuBLASLt); err == nil { // or else it is a name for the loader to find
		cuBLASLt = absolute(cuBLASLt)
	}

	set := map[string]string{
		"GEMMTUNE_DB":        absolute(db),
		"GEMMTUNE_READ_ONLY": strings.Join(absoluteReadOnly, string(filepath.ListSeparator)),
		"GEMMTUNE_MISS_FILE": absolute(os.Getenv("GEMMTUNE_MISS_FILE")),
		"GEMMTUNE_CUBLASLT":  cuBLASLt,
	}
	for flag, variable := range map[string]struct{ name, value string }{
		"no-shipped":      {"GEMMTUNE_NO_SHIPPED", strconv.FormatBool(o.NoShipped)},
		"batch-invariant": {preload.InvariantVariable, strconv.FormatBool(o.BatchInvariant)},
		"on-miss":         {"GEMMTUNE_ON_MISS", f.onMiss},
		"effort":          {preload.EffortVariable, o.Effort.String()},
		"exclude":         {preload.ExcludeVariable, strings.Join(o.Exclude, ",")},
		"memory-limit":    {preload.MemoryVariable, strconv.Itoa(f.memoryLimit)},
	} {
		if cmd.Flags().Changed(flag) {
			set[variable.name] = variable.value
		}
	}
	return set, nil
}

// inheritFlag gives a flag that was not set the values of a variable, which are separated by commas.
func inheritFlag(cmd *cobra.Command, flag, values string) error {
	if cmd.Flags().Changed(flag) || values == "" {
		return nil
	}
	for value := range strings.SplitSeq(values, ",") {
		if err := cmd.Flags().Set(flag, value); err != nil {
			return err
		}
	}
	return nil
}

// absolute returns a path that does not depend on the directory. It leaves alone the values that are not paths.
func absolute(path string) string {
	full, err := filepath.Abs(path)
	if err != nil || path == "" || path == autotune.Off || path == autotune.InMemory {
		return path
	}
	return full
}

// preloadPath returns the path of the preload library, in a form that LD_PRELOAD can hold.
func preloadPath(folder string) (string, error) {
	executable, err := os.Executable()
	if err != nil {
		return "", err
	}
	for _, name := range []string{preloadLibrary, engineLibrary} {
		if _, err := os.Stat(filepath.Join(filepath.Dir(executable), name)); err != nil {
			return "", fmt.Errorf("'tune exec' needs %s beside it, so build all three with scripts/build: %w", name, err)
		}
	}

	// The loader splits LD_PRELOAD at spaces and colons, and nothing can escape them.
	const separators = " :"
	path := filepath.Join(filepath.Dir(executable), preloadLibrary)
	if !strings.ContainsAny(path, separators) {
		return path, nil
	}
	link := filepath.Join(folder, preloadLibrary)
	if strings.ContainsAny(link, separators) {
		return "", fmt.Errorf("LD_PRELOAD cannot hold a space or a colon, and both %s and $TMPDIR have one", path)
	}
	return link, os.Symlink(path, link)
}
