package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
)

// errReplaced means that another process created or replaced the file during a write, which must start again.
// A caller sees this error only if that keeps happening until the lock timeout.
var errReplaced = errors.New("another process keeps replacing the file")

// withLockedFile locks the database at path, reads it, and calls f with the file and its contents. If the file
// does not exist, f receives a nil file and an empty table. If f returns errReplaced, withLockedFile starts again.
func withLockedFile(ctx context.Context, path string, f func(*os.File, *table) error) error {
	ctx, cancel := withLockTimeout(ctx)
	defer cancel()
	for {
		err := tryWithLockedFile(ctx, path, f)
		if !errors.Is(err, errReplaced) {
			return err
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", cache.ErrBusy, err)
		}
	}
}

// tryWithLockedFile makes one attempt for withLockedFile.
func tryWithLockedFile(ctx context.Context, path string, f func(*os.File, *table) error) error {
	file, closeFile, err := openToWrite(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		return f(nil, newTable(nil))
	}
	if err != nil {
		return err
	}
	defer closeFile()
	if err := lock(ctx, file, exclusive); err != nil {
		return err
	}

	// The previous holder of the lock may have renamed a new file over the file that was opened.
	locked, err := file.Stat()
	if err != nil {
		return err
	}
	if current, err := os.Stat(path); err != nil || !os.SameFile(locked, current) {
		return errReplaced
	}

	t, err := readFile(file)
	if err != nil {
		return err
	}
	return f(file, t)
}

// addRecords calls choose with the current contents of the database at path, and writes the records that choose
// returns in one transaction. It returns the database's contents after the write.
func addRecords(ctx context.Context, path string, choose func(*table) []record) (all *table, err error) {
	err = withLockedFile(ctx, path, func(file *os.File, old *table) error {
		records := choose(old)
		all = old.with(records...)
		// Only an existing bbolt file can be updated in place.
		if file == nil || isJSONLines(file) {
			return replaceFile(path, file, all)
		}
		_, err := updateBolt(file, records, all)
		return err
	})
	return all, err
}

// replaceFile writes t to a temporary file and then moves that file to path, so that no process ever sees a
// partial database. The old file must be locked, or be nil if path does not exist yet. If two processes create
// the database at once, one of them gets errReplaced.
func replaceFile(path string, old *os.File, t *table) error {
	write := writeBolt
	if wantsJSONLines(path, old) {
		write = writeLines
	}

	path = linkTarget(path)
	folder := filepath.Dir(path)
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	tempFolder, err := os.MkdirTemp(folder, ".gemmtune-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tempFolder)

	draft, err := os.Create(filepath.Join(tempFolder, "draft"))
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := write(draft, t); err != nil {
		return err
	}

	if old == nil {
		err = linkNew(draft.Name(), path)
	} else {
		err = renameOver(draft.Name(), path, old)
	}
	if err != nil {
		return err
	}
	syncFolder(folder)
	return nil
}

// wantsJSONLines reports whether the database at path should be written as JSON Lines. An existing file keeps its
// form, and a new file's extension decides its form.
func wantsJSONLines(path string, old *os.File) bool {
	if old != nil {
		return isJSONLines(old)
	}
	return strings.EqualFold(filepath.Ext(path), ".jsonl")
}

// linkNew creates path as a hard link to draft. Unlike a rename, a link fails if another process has created the
// path first.
func linkNew(draft, path string) error {
	err := os.Link(draft, path)
	if errors.Is(err, fs.ErrExist) {
		return errReplaced
	}
	if err != nil {
		return fmt.Errorf("creating a database needs a file system with hard links: %w", err)
	}
	return nil
}

// renameOver gives draft the owner and permissions of old, the file at path, and renames draft to path.
func renameOver(draft, path string, old *os.File) error {
	info, err := old.Stat()
	if err != nil {
		return err
	}
	copyOwner(draft, info)
	if err := os.Chmod(draft, info.Mode()); err != nil {
		return err
	}
	return replaceOpenFile(draft, path, old)
}

// syncFolder makes a new directory entry durable. It ignores errors, because not every system can sync a folder.
func syncFolder(path string) {
	if folder, err := os.Open(path); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
}

// linkTarget follows symbolic links from path, and returns their final target. Unlike [filepath.EvalSymlinks], it
// works when the target does not exist yet.
func linkTarget(path string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.EvalSymlinks(filepath.Dir(path)) // the folder exists, since the link does
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return path
}
