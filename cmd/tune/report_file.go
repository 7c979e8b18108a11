package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/store"
)

// checkReportPath returns a usage error unless path is a suitable place to write a report.
func checkReportPath(path string, inputFiles []string) error {
	if path == "" {
		return usagef("the output file is missing: give -o OUT.html")
	}
	extension := strings.ToLower(filepath.Ext(path))
	if extension != ".html" && extension != ".htm" {
		return usagef("-o %s must end in .html", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return usagef("-o %s: %w", path, err)
	}
	return checkReplaceable(path, inputFiles)
}

// checkReplaceable returns a usage error if the file at path is an input or a database, whatever its name.
func checkReplaceable(path string, inputFiles []string) error {
	existing, _ := os.Stat(path) // any error that matters will occur again when the report is written
	if existing == nil {
		return nil
	}
	if !existing.Mode().IsRegular() {
		return usagef("-o %s is not a regular file", path)
	}

	for _, file := range inputFiles {
		if info, err := os.Stat(file); err == nil && os.SameFile(info, existing) {
			return usagef("-o %s would replace the input %s", path, file)
		}
	}
	if _, err := store.Load(path); err == nil || errors.Is(err, cache.ErrCorrupt) {
		return usagef("-o %s would replace a database", path)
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
