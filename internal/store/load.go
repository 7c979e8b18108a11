package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Load reads the named database file. If the name is a folder, Load reads every database in it, as [LoadFS] does.
//
// The results are snapshots, which never read or write their files again. If some files cannot be read, Load
// returns an error together with the databases that it could read.
func Load(name string) ([]*DB, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return loadFolder(name)
	}
	db, err := loadSnapshot(name)
	if err != nil {
		return nil, err
	}
	return []*DB{db}, nil
}

func loadFolder(folder string) ([]*DB, error) {
	all, err := loadEach(os.DirFS(folder), func(name string) (*DB, error) {
		return loadSnapshot(filepath.Join(folder, name))
	})
	if len(all) == 0 && err == nil {
		err = withPath(folder, errors.New("the folder has no .db or .jsonl file"))
	}
	return all, err
}

func loadSnapshot(name string) (*DB, error) {
	t, err := readPath(context.Background(), name)
	return newDB(name, t), withPath(name, err)
}

// LoadFS reads every file whose name ends in ".db" or ".jsonl", in the order of their paths. It skips hidden
// files and folders. If some files cannot be read, LoadFS returns an error together with the databases that it
// could read.
func LoadFS(files fs.FS) ([]*DB, error) {
	return loadEach(files, func(name string) (*DB, error) {
		t, err := readFromFS(files, name)
		return newDB(name, t), withPath(name, err)
	})
}

// loadEach calls load for each database file in files. It returns the databases that loaded, and all the errors.
func loadEach(files fs.FS, load func(name string) (*DB, error)) (all []*DB, err error) {
	var errs []error
	_ = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			errs = append(errs, withPath(name, err))
			return nil
		}
		hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		if hidden && entry.IsDir() {
			return fs.SkipDir
		}
		if hidden || entry.IsDir() || !hasDatabaseExtension(name) {
			return nil
		}

		if db, err := load(name); err == nil {
			all = append(all, db)
		} else {
			errs = append(errs, err)
		}
		return nil
	})
	return all, errors.Join(errs...)
}

func hasDatabaseExtension(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	return extension == ".db" || extension == ".jsonl"
}

// readFromFS reads the named database from files.
func readFromFS(files fs.FS, name string) (*table, error) {
	info, err := fs.Stat(files, name)
	if err != nil {
		return nil, err
	}
	if err := checkFileInfo(info); err != nil {
		return nil, err
	}
	file, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	if readerAt, ok := file.(io.ReaderAt); ok {
		return read(readerAt, info.Size())
	}
	// Some files, such as those in a zip archive, can only be read sequentially.
	data, err := io.ReadAll(io.LimitReader(file, info.Size()))
	if err != nil {
		return nil, err
	}
	return read(bytes.NewReader(data), int64(len(data)))
}
