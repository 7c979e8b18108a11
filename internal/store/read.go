package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

const format = "1"

var errFileTooLarge = fmt.Errorf("%w: a database may have %d bytes", cache.ErrTooLarge, maxFileBytes)

// header is what a file says of itself, in either form.
type header struct{ format, count string }

func (h header) checkFormat() error {
	if h.format != format {
		return fmt.Errorf("%w that this release can read: its format is %.20q, not %q, so it needs a later gemmtune", cache.ErrForeign, h.format, format)
	}
	return nil
}

func (h header) check(records int) error {
	if err := h.checkFormat(); err != nil {
		return err
	}
	if h.count != strconv.Itoa(records) {
		return corrupt("it holds %d decisions and should hold %.20q", records, h.count)
	}
	return nil
}

// plausible refuses what is not worth opening. Opening a FIFO would wait for ever.
func plausible(info fs.FileInfo, err error) error {
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%w: it is not a regular file", cache.ErrForeign)
	case info.Size() == 0:
		return fmt.Errorf("%w: it is empty", cache.ErrForeign)
	case info.Size() > maxFileBytes:
		return errFileTooLarge
	}
	return nil
}

// read returns all of a database, or nothing.
func read(file io.ReaderAt, size int64) (*table, error) {
	if isLines(file) {
		return readLines(io.NewSectionReader(file, 0, size))
	}
	return readBolt(file, size)
}

func readFile(file *os.File) (*table, error) {
	info, err := file.Stat()
	if err := plausible(info, err); err != nil {
		return nil, err
	}
	return read(file, info.Size())
}

// load takes no lock at first, so that readers neither starve writers nor wait for them. bbolt leaves a
// commit's pages alone until the second after it, and a read that outlasts that fails its checks.
func load(ctx context.Context, path string) (*table, error) {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := readFile(file)
	if isBad(err) {
		ctx, cancel := patience(ctx)
		defer cancel()
		if err := lock(ctx, file, shared); errors.Is(err, cache.ErrBusy) {
			return nil, err
		}
		t, err = readFile(file) // where there are no locks, there are no writers either
	}
	return t, err
}

func openFile(path string, flag int) (*os.File, error) {
	if err := plausible(os.Stat(path)); err != nil {
		return nil, err
	}
	return os.OpenFile(path, flag, 0)
}

// stamp tells whether a file has changed. The zero value says that it has.
type stamp struct{ fs.FileInfo }

// stampOf gives none for a file so new that another write could get the same time.
func stampOf(path string) stamp {
	const coarsestClock = 2 * time.Second
	if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()).Abs() > coarsestClock {
		return stamp{info}
	}
	return stamp{}
}

func (s stamp) holds(path string) bool {
	now, err := os.Stat(path)
	return s.FileInfo != nil && err == nil && os.SameFile(s.FileInfo, now) && now.Size() == s.Size() && now.ModTime().Equal(s.ModTime())
}
