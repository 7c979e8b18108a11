// Package cache keeps tuning decisions in a bbolt file.
//
// bbolt locks the whole file, so a [Cache] serves from memory and opens the file only for the
// moment of a read or a write. Any number of processes can share one.
package cache

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

var (
	// ErrCorrupt is returned for a damaged database. The file is left as it is.
	ErrCorrupt = errors.New("damaged")
	// ErrForeign is returned for a file that is no database of a format that this release knows.
	// The file is left as it is.
	ErrForeign = errors.New("not a gemmtune database")
	// ErrBusy is returned when another process keeps the file locked for too long.
	ErrBusy = errors.New("locked by another process")
)

// Cache is the decisions of one database. It is safe for concurrent use, and holds nothing that
// needs closing.
type Cache struct {
	path string

	// disk is held around each use of the file.
	disk *semaphore.Weighted

	// mu is never held around a use of the file, so Get does not wait for the disk.
	mu      sync.RWMutex
	records map[string][]byte
	unsaved map[string][]byte // those of records that the file lacks
}

// InMemory returns an empty cache with no file.
func InMemory() *Cache {
	return &Cache{disk: semaphore.NewWeighted(1), records: map[string][]byte{}, unsaved: map[string][]byte{}}
}

// Open loads a database. One that does not exist is empty, and is created by the first write.
func Open(path string) (*Cache, error) {
	if path == "" {
		return nil, errors.New("the database's path is empty")
	}
	c := InMemory()
	var err error
	if c.path, err = filepath.Abs(path); err == nil { // the process may change directory
		c.records, err = readAll(context.Background(), c.path)
	}
	if err != nil {
		return nil, fmt.Errorf("database %s: %w", path, err)
	}
	return c, nil
}

// Path returns the database's file, or "" if it has none.
func (c *Cache) Path() string { return c.path }

func (c *Cache) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("database %s: %w", c.path, err)
}

// Get returns a decision from memory.
func (c *Cache) Get(k Key) (d Decision, found bool, err error) {
	key := k.encode()
	c.mu.RLock()
	record, found := c.records[key]
	c.mu.RUnlock()
	if !found {
		return Decision{}, false, nil
	}
	d, err = decode(key, record)
	return d, err == nil, c.wrap(err)
}

// All returns every decision in memory, in the order of their keys.
func (c *Cache) All() ([]Decision, error) {
	c.mu.RLock()
	records := maps.Clone(c.records)
	c.mu.RUnlock()
	var all []Decision
	for _, key := range slices.Sorted(maps.Keys(records)) {
		d, err := decode(key, records[key])
		if err != nil {
			return nil, c.wrap(err)
		}
		all = append(all, d)
	}
	return all, nil
}

// Refresh reads one decision from the file again, since another process may have made it.
func (c *Cache) Refresh(ctx context.Context, k Key) error {
	return c.onDisk(ctx, func() error {
		key := k.encode()
		record, err := readOne(ctx, c.path, key)
		c.mu.Lock()
		defer c.mu.Unlock()
		if record != nil && c.unsaved[key] == nil {
			c.records[key] = record
		}
		return err
	})
}

// Put replaces the decision for its key, and writes it to the file. If the write fails, the decision
// is still served from memory, and the next Put or Flush tries again.
func (c *Cache) Put(ctx context.Context, d Decision) error {
	key, record, err := encode(d)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.records[key], c.unsaved[key] = record, record
	c.mu.Unlock()
	return c.Flush(ctx)
}

// Flush writes the decisions that [Cache.Put] could not. If it returns nil, all are on disk.
func (c *Cache) Flush(ctx context.Context) error {
	return c.onDisk(ctx, func() error {
		c.mu.RLock()
		batch := maps.Clone(c.unsaved)
		c.mu.RUnlock()
		if len(batch) == 0 {
			return nil
		}
		if err := write(ctx, c.path, batch); err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		maps.DeleteFunc(c.unsaved, func(key string, record []byte) bool { return bytes.Equal(record, batch[key]) })
		return nil
	})
}

// onDisk calls f, if there is a file. The context ends only waits: a free file is always used.
func (c *Cache) onDisk(ctx context.Context, f func() error) error {
	if c.path == "" {
		return nil
	}
	if !c.disk.TryAcquire(1) {
		if err := c.disk.Acquire(ctx, 1); err != nil {
			return c.wrap(err)
		}
	}
	defer c.disk.Release(1)
	return c.wrap(f())
}
