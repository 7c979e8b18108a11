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

// Load reads a database, or each one in a folder as [LoadFS] does. The databases never use their files
// again. With an error, it returns those that it could read.
func Load(name string) ([]*DB, error) {
	one := func(name string) (*DB, error) {
		t, err := load(context.Background(), name)
		return newDB(name, t), about(name, err)
	}
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		all, err := loadEach(os.DirFS(name), func(within string) (*DB, error) { return one(filepath.Join(name, within)) })
		if len(all) == 0 && err == nil {
			err = about(name, errors.New("the folder has no .db or .jsonl file"))
		}
		return all, err
	}
	c, err := one(name)
	if err != nil {
		return nil, err
	}
	return []*DB{c}, nil
}

// LoadFS reads each file whose name ends in ".db" or ".jsonl", in the order of their paths, but for hidden
// ones. With an error, it returns those that it could read.
func LoadFS(files fs.FS) ([]*DB, error) {
	return loadEach(files, func(name string) (*DB, error) {
		t, err := loadFrom(files, name)
		return newDB(name, t), about(name, err)
	})
}

func loadEach(files fs.FS, load func(name string) (*DB, error)) (all []*DB, err error) {
	var errs []error
	_ = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch extension := strings.ToLower(path.Ext(name)); {
		case err != nil:
			errs = append(errs, about(name, err))
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && (extension == ".db" || extension == ".jsonl"):
			if c, err := load(name); err == nil {
				all = append(all, c)
			} else {
				errs = append(errs, err)
			}
		}
		return nil
	})
	return all, errors.Join(errs...)
}

func loadFrom(files fs.FS, name string) (*table, error) {
	info, err := fs.Stat(files, name)
	if err := plausible(info, err); err != nil {
		return nil, err
	}
	file, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if random, isRandom := file.(io.ReaderAt); isRandom {
		return read(random, info.Size())
	}
	data, err := io.ReadAll(io.LimitReader(file, info.Size()))
	if err != nil {
		return nil, err
	}
	return read(bytes.NewReader(data), int64(len(data)))
}
