package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	bolt "go.etcd.io/bbolt"
)

// The file has two buckets. "gemmtune" holds the format's version and the number of decisions, in
// decimal; "decisions" holds the records.
var (
	metaBucket, decisionBucket = []byte("gemmtune"), []byte("decisions")
	formatKey, countKey        = []byte("format"), []byte("count")
)

const format = "1"

// buckets returns those of a database in our format.
func buckets(tx *bolt.Tx) (meta, decisions *bolt.Bucket, err error) {
	meta, decisions = tx.Bucket(metaBucket), tx.Bucket(decisionBucket)
	switch {
	case meta == nil:
		err = fmt.Errorf("%w: it is another program's bbolt file", ErrForeign)
	case string(meta.Get(formatKey)) != format:
		err = fmt.Errorf("%w that this release can read: its format is %q, not %q", ErrForeign, meta.Get(formatKey), format)
	case decisions == nil:
		err = fmt.Errorf("%w: its decisions are missing", ErrCorrupt)
	}
	return meta, decisions, err
}

// read calls f on the file, if there is one.
func read(ctx context.Context, path string, f func(meta, decisions *bolt.Bucket) error) error {
	err := view(ctx, path, func(tx *bolt.Tx) error {
		meta, decisions, err := buckets(tx)
		if err != nil {
			return err
		}
		return f(meta, decisions)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func readAll(ctx context.Context, path string) (map[string][]byte, error) {
	records := map[string][]byte{}
	return records, read(ctx, path, func(meta, decisions *bolt.Bucket) error {
		err := decisions.ForEach(func(key, record []byte) error {
			records[string(key)] = bytes.Clone(record)
			return verify(string(key), record)
		})
		if count := string(meta.Get(countKey)); err == nil && count != strconv.Itoa(len(records)) {
			return fmt.Errorf("%w: it holds %d decisions and should hold %q", ErrCorrupt, len(records), count)
		}
		return err
	})
}

// readOne returns a record, or nil if there is none.
func readOne(ctx context.Context, path, key string) (record []byte, err error) {
	err = read(ctx, path, func(_, decisions *bolt.Bucket) error {
		if record = bytes.Clone(decisions.Get([]byte(key))); record != nil {
			return verify(key, record)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return record, nil
}

// write adds records to the file in one transaction.
func write(ctx context.Context, path string, records map[string][]byte) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := create(linkTarget(path)); err != nil {
			return err
		}
	}
	return update(ctx, path, func(tx *bolt.Tx) error {
		meta, decisions, err := buckets(tx)
		if err != nil {
			return err
		}
		count, err := strconv.Atoi(string(meta.Get(countKey)))
		if err != nil {
			return fmt.Errorf("%w: its count of decisions: %w", ErrCorrupt, err)
		}
		for key, record := range records {
			if decisions.Get([]byte(key)) == nil {
				count++
			}
			if err := decisions.Put([]byte(key), record); err != nil {
				return err
			}
		}
		return meta.Put(countKey, []byte(strconv.Itoa(count)))
	})
}

// create builds an empty database aside and links it into place, so that no process sees half of
// one, and of two that create it at once, both use the first's.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), ".gemmtune-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	draft := filepath.Join(dir, "new.db")
	db, err := bolt.Open(draft, 0o666, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucket(metaBucket)
		if err != nil {
			return err
		}
		_, err = tx.CreateBucket(decisionBucket)
		return errors.Join(err, meta.Put(formatKey, []byte(format)), meta.Put(countKey, []byte("0")))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Link(draft, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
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
