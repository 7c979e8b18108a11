package cublaslt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// search returns the libraries that [Open] should try for a location, in order. An entry that is a bare file
// name is left for the dynamic loader to find.
func search(location, goos string, getenv func(string) string) []string {
	info, err := os.Stat(location)
	isFolder := err == nil && info.IsDir()
	if location != "" && !isFolder {
		return []string{location}
	}

	var names, paths []string
	for _, major := range majors {
		names = append(names, fileName(goos, major))
	}
	roots := []string{location}
	if location == "" {
		// The loader's choice comes first, because it is the copy that the process has already loaded, if any.
		paths = slices.Clone(names)
		roots = installRoots(getenv)
	}

	for _, name := range names {
		for _, root := range roots {
			paths = appendInstalled(paths, root, name)
		}
	}
	return paths
}

// appendInstalled appends the absolute path of each file called name that is installed under root, unless paths
// already contains it.
func appendInstalled(paths []string, root, name string) []string {
	for _, folder := range libraryFolders {
		matches, _ := filepath.Glob(filepath.Join(root, folder, name)) // a bad pattern finds nothing
		for _, match := range matches {
			if path, err := filepath.Abs(match); err == nil && !slices.Contains(paths, path) {
				paths = append(paths, path)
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

// libraryFolders are glob patterns for the folders that hold the library, relative to an installation's root.
var libraryFolders = []string{
	".", "lib64", "lib", "targets/*/lib", // toolkit and conda
	"bin", "bin/x64", "Library/bin", // the same on Windows
	"lib/python3*/*-packages/nvidia/*/lib",                                    // pip
	"Lib/site-packages/nvidia/*/bin", "Lib/site-packages/nvidia/*/bin/x86_64", // pip on Windows
}

// installRoots returns the folders under which cuBLASLt may be installed: first the folders that environment
// variables name, and then the system's usual folders.
func installRoots(getenv func(string) string) []string {
	var roots []string
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"} {
		roots = append(roots, getenv(variable))
	}
	for _, bin := range filepath.SplitList(getenv("PATH")) {
		roots = append(roots, filepath.Dir(bin))
	}
	roots = append(roots, filepath.Join(getenv("HOME"), ".local"))
	roots = append(roots, "/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr/local", "/usr")

	// A relative root would load code from whatever the working directory is.
	return slices.DeleteFunc(roots, func(root string) bool { return !filepath.IsAbs(root) })
}
