package cublaslt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// search returns the libraries to try, in order. A bare name is left to the loader.
func search(place, goos string, getenv func(string) string) []string {
	if info, err := os.Stat(place); place != "" && (err != nil || !info.IsDir()) {
		return []string{place}
	}
	var names, paths []string
	for _, major := range majors {
		names = append(names, fileName(goos, major))
	}
	roots := []string{place}
	if place == "" {
		// The loader's choice comes first: it is the copy that the process already has, if any.
		paths, roots = slices.Clone(names), installRoots(getenv)
	}
	for _, name := range names {
		for _, root := range roots {
			for _, folder := range libraryFolders {
				found, _ := filepath.Glob(filepath.Join(root, folder, name)) // a bad pattern finds nothing
				for _, path := range found {
					if path, err := filepath.Abs(path); err == nil && !slices.Contains(paths, path) {
						paths = append(paths, path)
					}
				}
			}
		}
	}
	return paths
}

func fileName(goos string, major int) string {
	if goos == "windows" {
		return fmt.Sprintf("cublasLt64_%d.dll", major)
	}
	return fmt.Sprintf("libcublasLt.so.%d", major)
}

// libraryFolders are where installers put the library, under their root.
var libraryFolders = []string{
	".", "lib64", "lib", "targets/*/lib", // toolkit and conda
	"bin", "bin/x64", "Library/bin", // the same on Windows
	"lib/python3*/*-packages/nvidia/*/lib",                                    // pip
	"Lib/site-packages/nvidia/*/bin", "Lib/site-packages/nvidia/*/bin/x86_64", // pip on Windows
}

// installRoots returns the active environments, and then the system's.
func installRoots(getenv func(string) string) []string {
	var roots []string
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"} {
		roots = append(roots, getenv(variable))
	}
	for _, bin := range filepath.SplitList(getenv("PATH")) {
		roots = append(roots, filepath.Dir(bin))
	}
	roots = append(roots, filepath.Join(getenv("HOME"), ".local"), "/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr/local", "/usr")
	// A relative root would load code from whatever the working directory is.
	return slices.DeleteFunc(roots, func(root string) bool { return !filepath.IsAbs(root) })
}
