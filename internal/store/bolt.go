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
	// metaBucket holds the file's header, under formatKey and countKey.
	metaBucket = "gemmtune"
	formatKey  = "format"
	countKey   = "count"
	// decisionBucket maps each record's id to its data.
	decisionBucket = "decisions"

	// pageBytes is bbolt's page size, which holds a few records. It is fixed, so that a file has the same bytes
	// on whichever system it is written.
	pageBytes = 16 << 10
)

// readBolt reads and verifies every record of a bbolt file. It uses package pages, because bbolt itself is not
// safe on a damaged file.
func readBolt(file io.ReaderAt, size int64) (*table, error) {
	var records []record
	meta := map[string]string{}
	err := pages.Walk(file, size, func(bucket string, key, value []byte) error {
		switch bucket {
		case "/" + metaBucket:
			meta[string(key)] = string(value)
		case "/" + decisionBucket:
			records = append(records, record{id: string(key), data: bytes.Clone(value)})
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

	head := header{format: meta[formatKey], count: meta[countKey]}
	if err := head.check(len(records)); err != nil {
		return nil, err
	}
	for _, r := range records {
		if err := r.verify(); err != nil {
			return nil, err
		}
	}
	return newTable(records), nil
}

// updateBolt writes records to file in one transaction, closes the file, and returns the number of its bytes that
// are in use. The total is the number of records that the file holds afterwards.
//
// The file must be new, or else be locked and have just passed readBolt.
func updateBolt(file *os.File, records []record, total int) (size int64, err error) {
	db, err := bolt.Open(file.Name(), 0, &bolt.Options{
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
		PageSize: pageBytes,
		MaxSize:  maxFileBytes,
		Timeout:  time.Nanosecond, // for bbolt's own file lock; zero would wait for ever
	})
	if err != nil {
		return 0, err
	}

	err = db.Update(func(tx *bolt.Tx) error { return putRecords(tx, records, total) })
	if errors.Is(err, bolterrors.ErrMaxSizeReached) {
		err = errFileTooLarge
	}
	if err == nil {
		err = db.View(func(tx *bolt.Tx) error {
			size = tx.Size()
			return nil
		})
	}
	return size, errors.Join(err, db.Close())
}

// putRecords stores records, and a header which says that the file holds total records.
func putRecords(tx *bolt.Tx, records []record, total int) error {
	meta, metaErr := tx.CreateBucketIfNotExists([]byte(metaBucket))
	decisions, decisionsErr := tx.CreateBucketIfNotExists([]byte(decisionBucket))
	if err := errors.Join(metaErr, decisionsErr); err != nil {
		return err
	}

	if len(records) == total {
		decisions.FillPercent = 1 // every record is being written, so pack the pages full
	}
	for _, r := range records {
		if err := decisions.Put([]byte(r.id), r.data); err != nil {
			return err
		}
	}

	return errors.Join(
		meta.Put([]byte(formatKey), []byte(format)),
		meta.Put([]byte(countKey), []byte(strconv.Itoa(total))),
	)
}

// writeBolt writes t to an empty file, closes the file, and truncates the spare space that bbolt allocated.
func writeBolt(file *os.File, t *table) error {
	size, err := updateBolt(file, t.records, len(t.records))
	if err != nil {
		return err
	}
	return os.Truncate(file.Name(), size)
}
