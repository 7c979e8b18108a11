package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/store/pages"
)

const (
	metaBucket, decisionBucket = "gemmtune", "decisions"
	formatKey, countKey        = "format", "count"
	// pageBytes is fixed, so that a file is the same wherever it is written. It holds a few records.
	pageBytes = 16 << 10
)

func readBolt(file io.ReaderAt, size int64) (*table, error) {
	var records []record
	meta := map[string]string{}
	err := pages.Walk(file, size, func(bucket string, key, value []byte) error {
		switch bucket {
		case "/" + metaBucket:
			meta[string(key)] = string(value)
		case "/" + decisionBucket:
			records = append(records, record{string(key), bytes.Clone(value)})
		}
		return nil
	})
	switch {
	case errors.Is(err, pages.ErrForeign):
		return nil, fmt.Errorf("%w: %w", cache.ErrForeign, err)
	case err != nil:
		return nil, err
	case meta[formatKey] == "":
		return nil, fmt.Errorf("%w: it is another program's bbolt file", cache.ErrForeign)
	}
	if err := (header{meta[formatKey], meta[countKey]}).check(len(records)); err != nil {
		return nil, err
	}
	for _, r := range records {
		if err := r.verify(); err != nil {
			return nil, err
		}
	}
	return newTable(records), nil
}

// updateBolt writes records to a locked file that is new or has just been read whole, and closes it.
// The count is the file's afterwards. It returns the bytes in use.
func updateBolt(file *os.File, records []record, count int) (size int64, err error) {
	db, err := bolt.Open(file.Name(), 0, &bolt.Options{
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
		PageSize: pageBytes, MaxSize: maxFileBytes, Timeout: time.Nanosecond,
	})
	if err != nil {
		return 0, err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		meta, metaErr := tx.CreateBucketIfNotExists([]byte(metaBucket))
		decisions, err := tx.CreateBucketIfNotExists([]byte(decisionBucket))
		if err := errors.Join(metaErr, err); err != nil {
			return err
		}
		if len(records) == count {
			decisions.FillPercent = 1
		}
		for _, r := range records {
			if err := decisions.Put([]byte(r.id), r.data); err != nil {
				return err
			}
		}
		return errors.Join(meta.Put([]byte(formatKey), []byte(format)), meta.Put([]byte(countKey), []byte(strconv.Itoa(count))))
	})
	if errors.Is(err, bolterrors.ErrMaxSizeReached) {
		err = errFileTooLarge
	} else if err == nil {
		err = db.View(func(tx *bolt.Tx) error { size = tx.Size(); return nil })
	}
	return size, errors.Join(err, db.Close())
}

// writeBolt fills an empty file, with no room to spare, and closes it.
func writeBolt(file *os.File, t *table) error {
	size, err := updateBolt(file, t.records, len(t.records))
	if err != nil {
		return err
	}
	return os.Truncate(file.Name(), size)
}
