package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
)

// errMoved says that a path came to name another file while it was being changed.
var errMoved = errors.New("another process keeps replacing it")

// change calls f with a database's locked file and all that it holds, or with nil and nothing if there is none.
// It starts again if f returns errMoved.
func change(ctx context.Context, path string, f func(*os.File, *table) error) error {
	ctx, cancel := patience(ctx)
	defer cancel()
	for {
		if err := changeOnce(ctx, path, f); !errors.Is(err, errMoved) {
			return err
		} else if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", cache.ErrBusy, err)
		}
	}
}

func changeOnce(ctx context.Context, path string, f func(*os.File, *table) error) error {
	file, err := openFile(path, os.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		return f(nil, newTable(nil))
	} else if err != nil {
		return err
	}
	defer file.Close()
	if err := lock(ctx, file, exclusive); err != nil {
		return err
	}
	// Whoever had the lock may have renamed a new file over this one.
	locked, err := file.Stat()
	if err != nil {
		return err
	}
	if now, err := os.Stat(path); err != nil || !os.SameFile(locked, now) {
		return errMoved
	}
	t, err := readFile(file)
	if err != nil {
		return err
	}
	return f(file, t)
}

// add writes, in one transaction, the records that a function chooses in the light of those there are.
// It returns all that the database then holds.
func add(ctx context.Context, path string, choose func(*table) []record) (all *table, err error) {
	err = change(ctx, path, func(file *os.File, old *table) error {
		records := choose(old)
		if all = old.with(records...); file == nil || isLines(file) {
			return replace(path, file, all)
		}
		_, err := updateBolt(file, records, len(all.records))
		return err
	})
	return all, err
}

// replace builds a database aside, and moves it over a locked file or into the place of none. No process
// sees half of one, and of two that create it at once, one starts again.
func replace(path string, old *os.File, t *table) error {
	write := writeBolt
	if old == nil && strings.EqualFold(filepath.Ext(path), ".jsonl") || old != nil && isLines(old) {
		write = writeLines
	}
	path = linkTarget(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), ".gemmtune-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	draft, err := os.Create(filepath.Join(dir, "draft"))
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := write(draft, t); err != nil {
		return err
	}
	if err := install(draft.Name(), path, old); err != nil {
		return err
	}
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close() // not every system can sync a folder
	}
	return nil
}

func install(draft, path string, old *os.File) error {
	if old == nil {
		if err := os.Link(draft, path); errors.Is(err, fs.ErrExist) {
			return errMoved
		} else if err != nil {
			return fmt.Errorf("creating it takes a file system with hard links: %w", err)
		}
		return nil
	}
	info, err := old.Stat()
	if err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // which renames nothing over an open file
		_ = old.Close()
	}
	keepOwner(draft, info)
	if err := os.Chmod(draft, info.Mode()); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// linkTarget follows symbolic links to a file that need not exist, which [filepath.EvalSymlinks] cannot.
func linkTarget(path string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.EvalSymlinks(filepath.Dir(path)) // it exists, since the link does
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return path
}
