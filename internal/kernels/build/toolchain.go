package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/sm"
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
	root := filepath.Join(cache, "gemmtune", "build-"+kernels.Hash(kernels.Toolchain, kernels.CUTLASS))
	t := toolchain{filepath.Join(root, "env"), filepath.Join(root, "objects")}
	if _, err := os.Stat(t.objects); err == nil { // made last, so the environment is whole
		return t, nil
	}
	log.Printf("installing the toolchain in %s", t.prefix)
	common := []string{"--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix=" + t.prefix}
	if err := command("", "micromamba", slices.Concat([]string{"create"}, common, kernels.Toolchain)...); err != nil {
		return t, err
	}
	if err := command("", "micromamba", slices.Concat([]string{"install", "--no-deps"}, common, []string{kernels.CUTLASS})...); err != nil {
		return t, err
	}
	return t, os.MkdirAll(t.objects, 0o755)
}

func (t toolchain) stubs() string { return filepath.Join(t.prefix, "targets/x86_64-linux/lib/stubs") }

// make returns the fatbin or shared library of a recipe.
func (t toolchain) make(r kernels.Recipe) ([]byte, error) {
	dir, err := os.MkdirTemp(t.objects, "work")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	for _, files := range []map[string]string{r.Headers, r.Units} {
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				return nil, err
			}
		}
	}
	if r.Tier == sm.Fallback {
		objects, err := t.compile(dir, r, "--fatbin")
		if err != nil {
			return nil, err
		}
		return os.ReadFile(objects[0])
	}
	objects, err := t.compile(dir, r, "--compile")
	if err != nil {
		return nil, err
	}
	if err := t.nvcc(dir, slices.Concat(r.Flags, objects, r.LinkFlags, []string{"-L", t.stubs(), "-o", "library.so"})...); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, "library.so"))
}

// compile returns an object for each unit. Objects are named by all that goes into them.
func (t toolchain) compile(dir string, r kernels.Recipe, phase string) ([]string, error) {
	var objects []string
	jobs, failed := errgroup.WithContext(context.Background())
	jobs.SetLimit(min(runtime.GOMAXPROCS(0), maxJobs))
	for _, unit := range slices.Sorted(maps.Keys(r.Units)) {
		object := filepath.Join(t.objects, kernels.Hash(r.Version, r.Units[unit])+".o")
		objects = append(objects, object)
		jobs.Go(func() error {
			if _, err := os.Stat(object); err == nil || failed.Err() != nil {
				return failed.Err()
			}
			log.Printf("compiling %s", unit)
			args := []string{phase, "-I", filepath.Join(t.prefix, "include"), unit, "-o", unit + ".o"}
			if err := t.nvcc(dir, slices.Concat(r.Flags, args)...); err != nil {
				return err
			}
			return os.Rename(filepath.Join(dir, unit+".o"), object)
		})
	}
	return objects, jobs.Wait()
}

func (t toolchain) nvcc(dir string, args ...string) error {
	compiler := "-ccbin=" + filepath.Join(t.prefix, "bin/x86_64-conda-linux-gnu-g++")
	return command(dir, filepath.Join(t.prefix, "bin/nvcc"), append([]string{compiler}, args...)...)
}

func command(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(name), err)
	}
	return nil
}
