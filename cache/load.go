package cache

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

//go:embed shipped
var shipped embed.FS

// Shipped returns the databases that are embedded in this module, for [LoadFS].
func Shipped() fs.FS { return shipped }

// Load reads a database, or each one in a folder as [LoadFS] does. The caches never use their files
// again. With an error, it returns those that it could read.
func Load(name string) ([]*Cache, error) {
	one := func(name string) (*Cache, error) {
		t, err := load(context.Background(), name)
		return newCache(name, t), about(name, err)
	}
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		all, err := loadEach(os.DirFS(name), func(within string) (*Cache, error) { return one(filepath.Join(name, within)) })
		if len(all) == 0 && err == nil {
			err = about(name, errors.New("the folder has no .db or .jsonl file"))
		}
		return all, err
	}
	c, err := one(name)
	if err != nil {
		return nil, err
	}
	return []*Cache{c}, nil
}

// LoadFS reads each file whose name ends in ".db" or ".jsonl", in the order of their paths, but for hidden
// ones. With an error, it returns those that it could read.
func LoadFS(files fs.FS) ([]*Cache, error) {
	return loadEach(files, func(name string) (*Cache, error) {
		t, err := loadFrom(files, name)
		return newCache(name, t), about(name, err)
	})
}

func loadEach(files fs.FS, load func(name string) (*Cache, error)) (all []*Cache, err error) {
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
