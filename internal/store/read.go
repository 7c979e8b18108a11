package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

// checkFileInfo rejects a file whose type or size shows that it cannot be a database. Call it before opening the
// file, because opening a FIFO would block for ever.
func checkFileInfo(info fs.FileInfo) error {
	switch {
	case !info.Mode().IsRegular():
		return fmt.Errorf("%w: it is not a regular file", cache.ErrForeign)
	case info.Size() == 0:
		return fmt.Errorf("%w: it is empty", cache.ErrForeign)
	case info.Size() > maxFileBytes:
		return errFileTooLarge
	}
	return nil
}

// read reads a whole database, in either bbolt or JSON Lines form. Damage anywhere makes the whole read fail.
func read(file io.ReaderAt, size int64) (*table, error) {
	if isJSONLines(file) {
		return readLines(io.NewSectionReader(file, 0, size))
	}
	return readBolt(file, size)
}

// readFile reads a whole database from an open file.
func readFile(file *os.File) (*table, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if err := checkFileInfo(info); err != nil {
		return nil, err
	}
	return read(file, info.Size())
}

// readPath reads the database at path, which other processes may be writing.
//
// The first attempt takes no lock, so that readers neither starve writers nor wait for them. That is safe because
// bbolt does not overwrite a commit's pages until the second commit after it, and a read which takes that long
// fails its checks. Only after such a failure does readPath lock the file and read it again.
func readPath(ctx context.Context, path string) (*table, error) {
	file, err := openFile(ctx, path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := readFile(file)
	if !isContentError(err) {
		return t, err
	}

	ctx, cancel := withLockTimeout(ctx)
	defer cancel()
	// Ignore any error but a busy file: a file system that does not support locks has no writers either.
	if err := lock(ctx, file, shared); errors.Is(err, cache.ErrBusy) {
		return nil, err
	}
	return readFile(file)
}

// openFile opens an existing file, if it passes checkFileInfo.
func openFile(ctx context.Context, path string, flag int) (file *os.File, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if err := checkFileInfo(info); err != nil {
		return nil, err
	}
	err = whileInUse(ctx, func() error {
		file, err = os.OpenFile(path, flag, 0)
		return err
	})
	return file, err
}

// fileStamp records a file's identity, size and modification time, to detect a later change to the file.
// The zero fileStamp matches no file.
type fileStamp struct{ fs.FileInfo }

// stampOf returns the stamp of the file at path. It returns the zero stamp if the file was modified so recently
// that another write could get the same modification time.
func stampOf(path string) fileStamp {
	const coarsestTimestampResolution = 2 * time.Second
	info, err := os.Stat(path)
	if err != nil || time.Since(info.ModTime()).Abs() <= coarsestTimestampResolution {
		return fileStamp{}
	}
	return fileStamp{info}
}

// matches reports whether the file at path is unchanged since the stamp was taken.
func (s fileStamp) matches(path string) bool {
	now, err := os.Stat(path)
	if s.FileInfo == nil || err != nil {
		return false
	}
	return os.SameFile(s.FileInfo, now) && now.Size() == s.Size() && now.ModTime().Equal(s.ModTime())
}
