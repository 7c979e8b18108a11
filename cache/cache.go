// Package cache keeps tuning decisions in a bbolt file.
//
// bbolt locks the whole file, so a [Cache] serves from memory and opens the file only for the
// moment of a read or a write. Any number of processes can share one.
package cache

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gemmtune/gemmtune/gemm"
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

	// disk is held around each use of the file, and guards unsaved.
	disk    sync.Mutex
	unsaved map[string][]byte

	// mu is never held around a use of the file, so Get does not wait for the disk.
	mu      sync.RWMutex
	records map[string][]byte
}

// InMemory returns an empty cache with no file.
func InMemory() *Cache {
	return &Cache{records: map[string][]byte{}, unsaved: map[string][]byte{}}
}

// Open loads a database. One that does not exist is empty, and is created by the first write.
func Open(path string) (*Cache, error) {
	if path == "" {
		return nil, errors.New("the database's path is empty")
	}
	c := InMemory()
	var err error
	if c.path, err = filepath.Abs(path); err == nil { // the process may change directory
		c.records, err = readAll(c.path)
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

// Get returns the decision for a shape on a device model, from memory.
func (c *Cache) Get(device string, shape gemm.Shape) (d Decision, found bool, err error) {
	key := keyOf(device, shape)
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
func (c *Cache) Refresh(device string, shape gemm.Shape) error {
	if c.path == "" {
		return nil
	}
	c.disk.Lock()
	defer c.disk.Unlock()
	key := keyOf(device, shape)
	record, err := readOne(c.path, key)
	c.mu.Lock()
	defer c.mu.Unlock()
	if record != nil && c.unsaved[key] == nil {
		c.records[key] = record
	}
	return c.wrap(err)
}

// Put replaces the decision for its device and shape, and writes it to the file. If the write
// fails, the decision is still served from memory, and the next Put or Flush tries again.
func (c *Cache) Put(d Decision) error {
	key, record, err := encode(d)
	if err != nil {
		return err
	}
	c.disk.Lock()
	defer c.disk.Unlock()
	c.mu.Lock()
	c.records[key] = record
	c.mu.Unlock()
	c.unsaved[key] = record
	return c.flush()
}

// Flush writes the decisions that [Cache.Put] could not. If it returns nil, all are on disk.
func (c *Cache) Flush() error {
	c.disk.Lock()
	defer c.disk.Unlock()
	return c.flush()
}

func (c *Cache) flush() error {
	if c.path != "" && len(c.unsaved) > 0 {
		if err := write(c.path, c.unsaved); err != nil {
			return c.wrap(err)
		}
	}
	clear(c.unsaved)
	return nil
}
