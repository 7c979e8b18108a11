package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/store"
)

// checkReportPath returns a usage error unless path is a suitable place to write an HTML report.
func checkReportPath(path string, inputFiles []string) error {
	if path == "" {
		return usagef("the output file is missing: give -o OUT.html")
	}
	return checkOutputPath("-o", path, []string{".html", ".htm"}, inputFiles)
}

// checkOutputPath returns a usage error unless a flag's path has one of the extensions, and can safely be written.
func checkOutputPath(flag, path string, extensions, inputFiles []string) error {
	if !slices.Contains(extensions, strings.ToLower(filepath.Ext(path))) {
		return usagef("%s %s must end in %s", flag, path, extensions[0])
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return usagef("%s %s: %w", flag, path, err)
	}
	return checkReplaceable(flag, path, inputFiles)
}

// checkReplaceable returns a usage error if the file at path is an input or a database, whatever its name.
func checkReplaceable(flag, path string, inputFiles []string) error {
	existing, _ := os.Stat(path) // any error that matters will occur again when the report is written
	if existing == nil {
		return nil
	}
	if !existing.Mode().IsRegular() {
		return usagef("%s %s is not a regular file", flag, path)
	}

	for _, file := range inputFiles {
		if info, err := os.Stat(file); err == nil && os.SameFile(info, existing) {
			return usagef("%s %s would replace the input %s", flag, path, file)
		}
	}
	if _, err := store.Load(path); err == nil || errors.Is(err, cache.ErrCorrupt) {
		return usagef("%s %s would replace a database", flag, path)
	}
	return nil
}

// writeFileAtomically writes a temporary file and renames it to path. The temporary file is an ordinary one in a
// temporary folder, because [os.CreateTemp] would give it mode 0600 whatever the umask.
func writeFileAtomically(path string, data []byte) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), ".gemmtune-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	draft := filepath.Join(dir, "draft")
	if err := os.WriteFile(draft, data, 0o666); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
