package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/store"
)

// checkPagePath keeps a page from replacing a database or an input, whatever they are called.
func checkPagePath(path string, inputs []string) error {
	if path == "" {
		return usagef("there is nowhere to write the report: give -o")
	} else if extension := strings.ToLower(filepath.Ext(path)); extension != ".html" && extension != ".htm" {
		return usagef("-o %s must end in .html", path)
	} else if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return usagef("-o %s: %w", path, err)
	}
	old, _ := os.Stat(path) // writing meets any error again
	if old == nil {
		return nil
	} else if !old.Mode().IsRegular() {
		return usagef("-o %s is not a regular file", path)
	}
	for _, file := range inputs {
		if info, err := os.Stat(file); err == nil && os.SameFile(info, old) {
			return usagef("-o %s would replace the input %s", path, file)
		}
	}
	if _, err := store.Load(path); err == nil || errors.Is(err, cache.ErrCorrupt) {
		return usagef("-o %s would replace a database", path)
	}
	return nil
}

// replaceFile writes a file whole or not at all. The draft has a folder of its own, since [os.CreateTemp] would ignore the umask.
func replaceFile(path string, data []byte) error {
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
