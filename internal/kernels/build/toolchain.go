package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/gemmtune/gemmtune/internal/kernels"
)

// maxJobs bounds the compilers that run at once: each can take 6 GB.
const maxJobs = 4

// toolchain is a conda environment, and the folder of objects that it has compiled.
type toolchain struct{ prefix, objects string }

func installToolchain() (toolchain, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return toolchain{}, err
	}
	root := filepath.Join(cache, "gemmtune", "build-"+kernels.Hash(kernels.Toolchain, kernels.CUTLASS, inspectors))
	t := toolchain{filepath.Join(root, "env"), filepath.Join(root, "objects")}
	if _, err := os.Stat(t.objects); err == nil { // this folder is made last, so the environment is complete
		return t, t.dropRunPath()
	}
	log.Printf("installing the toolchain in %s", t.prefix)
	common := []string{"--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix=" + t.prefix}
	if err := command("", "micromamba", slices.Concat([]string{"create"}, common, kernels.Toolchain, inspectors)...); err != nil {
		return t, err
	}
	if err := command("", "micromamba", slices.Concat([]string{"install", "--no-deps"}, common, []string{kernels.CUTLASS})...); err != nil {
		return t, err
	}
	return t, errors.Join(t.dropRunPath(), os.MkdirAll(t.objects, 0o755))
}

// dropRunPath stops conda's compiler from writing the environment's path into all that it links,
// where every user's loader would look for libraries first.
func (t toolchain) dropRunPath() error {
	files, err := filepath.Glob(filepath.Join(t.prefix, "lib/gcc/*/*/specs"))
	for _, file := range files {
		specs, readErr := os.ReadFile(file)
		if readErr != nil {
			return readErr
		}
		specs = bytes.ReplaceAll(specs, []byte("%{!static:-rpath "+t.prefix+"/lib}"), nil)
		// The file may be a hard link into the package cache.
		err = errors.Join(err, os.Remove(file), os.WriteFile(file, specs, 0o644))
	}
	return err
}

func (t toolchain) stubs() string { return filepath.Join(t.prefix, "targets/x86_64-linux/lib/stubs") }

// make returns the image of a recipe's file, and what the manifest says about its contents.
func (t toolchain) make(r kernels.Recipe) (image []byte, contents kernels.File, err error) {
	dir, err := os.MkdirTemp(t.objects, "work")
	if err != nil {
		return nil, contents, err
	}
	defer os.RemoveAll(dir)
	objects, err := t.compileAll(dir, r)
	if err != nil {
		return nil, contents, err
	}
	if !r.IsLibrary {
		return t.joinFatbins(r, objects)
	}

	library := filepath.Join(dir, "library.so")
	args := slices.Concat(r.Flags, objects, r.LinkFlags, []string{"-L", t.stubs(), "-o", library})
	if err := t.nvcc(dir, args...); err != nil {
		return nil, contents, err
	}
	image, err = os.ReadFile(library)
	if err != nil {
		return nil, contents, err
	}
	contents.Kernels, err = libraryResources(t, image)
	return image, contents, err
}

// joinFatbins returns the units' fatbins one after another, with the shared memory that each GEMM kernel declares.
func (t toolchain) joinFatbins(r kernels.Recipe, objects []string) (image []byte, contents kernels.File, err error) {
	contents.Kernels = map[string]kernels.Resources{}
	spans := map[string]kernels.Span{}
	for i, unit := range r.Units {
		listing, err := t.inspect(objects[i])
		if err != nil {
			return nil, contents, err
		}
		for symbol, bytes := range listing.sharedBytes(unit) {
			contents.Kernels[symbol] = kernels.Resources{Stages: 1, SmemBytes: bytes}
		}

		fatbin, err := os.ReadFile(objects[i])
		if err != nil {
			return nil, contents, err
		}
		spans[unit.Name] = kernels.Span{Start: len(image), End: len(image) + len(fatbin)}
		image = append(image, fatbin...)
	}
	if len(spans) > 1 {
		contents.Fatbins = spans
	}
	return image, contents, nil
}

// compileAll returns an object for each unit, compiling those that are not in the cache.
func (t toolchain) compileAll(dir string, r kernels.Recipe) ([]string, error) {
	var objects []string
	for _, unit := range r.Units {
		objects = append(objects, filepath.Join(t.objects, r.ObjectName(unit)+".o"))
		for name, text := range unit.Files {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				return nil, err
			}
		}
	}
	jobs, failed := errgroup.WithContext(context.Background())
	jobs.SetLimit(min(runtime.GOMAXPROCS(0), maxJobs))
	for i, unit := range r.Units {
		jobs.Go(func() error {
			if err := failed.Err(); err != nil {
				return err
			}
			if _, err := os.Stat(objects[i]); err != nil {
				if err := t.compile(dir, r, unit, objects[i]); err != nil {
					return err
				}
			}
			return t.verify(objects[i], r, unit)
		})
	}
	return objects, jobs.Wait()
}

func (t toolchain) compile(dir string, r kernels.Recipe, unit kernels.Unit, object string) error {
	log.Printf("compiling %s", unit.Name)
	draft := filepath.Join(dir, unit.Name+".o")
	phase := "--compile"
	if !r.IsLibrary {
		phase = "--fatbin"
	}
	args := []string{phase, "-I", filepath.Join(t.prefix, "include"), unit.Name, "-o", draft}
	if err := t.nvcc(dir, slices.Concat(r.Flags, args)...); err != nil {
		return err
	}
	return os.Rename(draft, object)
}

func (t toolchain) nvcc(dir string, args ...string) error {
	compiler := "-ccbin=" + filepath.Join(t.prefix, "bin/x86_64-conda-linux-gnu-g++")
	return command(dir, filepath.Join(t.prefix, "bin/nvcc"), append([]string{compiler}, args...)...)
}

func command(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(name), err)
	}
	return nil
}
