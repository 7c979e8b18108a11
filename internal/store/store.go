// Package store keeps tuning decisions in databases: bbolt files, or JSON Lines.
//
// A [DB] serves from memory, and opens its file only for the moment of a read or a write.
// Any number of processes can share one.
package store

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
)

// DB is the decisions of one database. It is safe for concurrent use, and holds nothing that
// needs closing.
type DB struct {
	path       string
	bound      bool // to the file, which it then follows and writes to
	table      atomic.Pointer[table]
	generation atomic.Int64

	// disk is held around each use of the file, and guards what was seen in it last.
	disk   *semaphore.Weighted
	seen   stamp
	damage error

	// mu is held to replace the table, and never around a use of the file.
	mu      sync.Mutex
	unsaved []proposal
}

// proposal is a record that is yet to be written. It gives way to one in its place that passes a test.
type proposal struct {
	record
	yields func(cache.Decision) bool
}

// prevailing returns the records that do not give way to those of a table.
func prevailing(proposals []proposal, t *table) (records []record) {
	for _, p := range proposals {
		if i, taken := search(t.records, p.id); taken && p.yields != nil {
			if held, _, err := t.records[i].decode(); err == nil && p.yields(held) {
				continue
			}
		}
		records = append(records, p.record)
	}
	return records
}

func newDB(path string, t *table) *DB {
	c := &DB{path: path, disk: semaphore.NewWeighted(1)}
	c.table.Store(t)
	return c
}

// InMemory returns an empty database with no file.
func InMemory() *DB { return newDB("", newTable(nil)) }

// New returns a database for a file that it has yet to read: see [DB.Refresh].
// A file that does not exist is created by the first write, as JSON Lines if its name ends in ".jsonl".
func New(path string) (*DB, error) {
	if path == "" {
		return nil, errors.New("the database's path is empty")
	}
	absolute, err := filepath.Abs(path) // the process may change directory
	if err != nil {
		return nil, about(path, err)
	}
	c := newDB(absolute, newTable(nil))
	c.bound = true
	return c, nil
}

// Open is [New] and then [DB.Refresh].
func Open(path string) (*DB, error) {
	c, err := New(path)
	if err == nil {
		err = c.Refresh(context.Background())
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Path returns the database's file, or "" if it has none.
func (c *DB) Path() string { return c.path }

// Len returns the number of decisions in memory.
func (c *DB) Len() int { return len(c.table.Load().records) }

// Generation grows whenever the decisions in memory may have changed.
func (c *DB) Generation() int64 { return c.generation.Load() }

// Get returns a key's decisions from memory, the newest first. There is one for each set of
// families that has raced. With an error, it returns those that it could read.
func (c *DB) Get(k cache.Key) ([]cache.Decision, error) {
	all, err := c.decode(c.table.Load().under(prefixOf(k)))
	slices.SortStableFunc(all, func(a, b cache.Decision) int { return b.Date.Compare(a.Date) })
	return all, err
}

// All returns every decision in memory, in a fixed order. With an error, it returns those that it could read.
func (c *DB) All() ([]cache.Decision, error) { return c.decode(c.table.Load().records) }

func (c *DB) decode(records []record) (all []cache.Decision, first error) {
	for _, r := range records {
		if d, _, err := r.decode(); err == nil {
			all = append(all, d)
		} else if first == nil {
			first = about(c.path, err)
		}
	}
	return all, first
}

// Kin returns the shapes that have decisions for a key's device and variant, and are of its [Kind].
func (c *DB) Kin(k cache.Key) []gemm.Shape {
	k.Shape = Kind(k.Shape)
	return slices.Clone(c.table.Load().kin()[k])
}

// Devices returns the models that have decisions.
func (c *DB) Devices() (models []string) {
	t := c.table.Load()
	for rest := t.records; len(rest) > 0; {
		model, _, _ := strings.Cut(rest[0].id, "|")
		models, rest = append(models, model), rest[len(t.under(model+"|")):]
	}
	return models
}

// Refresh reads the file again if it has changed. After an error, the database still serves what it had.
func (c *DB) Refresh(ctx context.Context) error {
	return c.onDisk(ctx, func() error {
		if c.seen.holds(c.path) {
			return c.damage
		}
		seen := stampOf(c.path)
		t, err := load(ctx, c.path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err == nil:
			c.adopt(t, nil)
		case !isBad(err):
			return err
		}
		c.seen, c.damage = seen, err
		return err
	})
}

// adopt serves what the file holds, now that some records have been saved in it.
func (c *DB) adopt(t *table, saved []proposal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unsaved = c.unsaved[len(saved):]
	c.table.Store(t.with(prevailing(c.unsaved, t)...))
	c.generation.Add(1)
}

// Put replaces the decision of the same key and families, and writes it to the file. If the write fails,
// the decision is still served from memory, and the next Put or Flush tries again.
func (c *DB) Put(ctx context.Context, d cache.Decision) error { return c.Propose(ctx, d, nil) }

// Propose is [DB.Put], but leaves a decision in the file that passes a test, and then serves that one.
// The file is locked meanwhile, so writers who propose at once all end with the same decision.
func (c *DB) Propose(ctx context.Context, d cache.Decision, yields func(held cache.Decision) bool) error {
	r, err := encode(d)
	if err != nil {
		return err
	}
	c.mu.Lock()
	if c.table.Store(c.table.Load().with(r)); c.bound {
		c.unsaved = append(c.unsaved, proposal{r, yields})
	}
	c.generation.Add(1)
	c.mu.Unlock()
	return c.Flush(ctx)
}

// Flush writes the decisions that [DB.Put] could not. If it returns nil, all are on disk.
func (c *DB) Flush(ctx context.Context) error {
	return c.onDisk(ctx, func() error {
		c.mu.Lock()
		batch := slices.Clone(c.unsaved)
		c.mu.Unlock()
		if len(batch) == 0 {
			return nil
		}
		t, err := add(ctx, c.path, func(old *table) []record { return prevailing(batch, old) })
		if err == nil {
			c.adopt(t, batch)
		}
		return err
	})
}

// onDisk calls f, if there is a file. The context ends only waits: a free file is always used.
func (c *DB) onDisk(ctx context.Context, f func() error) error {
	if !c.bound {
		return nil
	}
	if !c.disk.TryAcquire(1) {
		if err := c.disk.Acquire(ctx, 1); err != nil {
			return about(c.path, err)
		}
	}
	defer c.disk.Release(1)
	return about(c.path, f())
}
