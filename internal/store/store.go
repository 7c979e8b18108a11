// Package store keeps tuning decisions in database files, which are in either bbolt or JSON Lines form.
//
// A [DB] answers lookups from memory, and keeps its file open only during a read or a write. Any number of
// processes can therefore share one file.
//
// A file may hold decisions for later kinds of shape, which only a later release can parse. They are never
// returned, but they are kept byte for byte in every write and every copy.
package store

import (
	"cmp"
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

// DB holds the decisions of one database. It is safe for concurrent use, and does not need to be closed.
type DB struct {
	path string
	// fileBacked is set if the DB refreshes from the file at path and writes to it. Otherwise the DB is a snapshot
	// of the file, or has no file.
	fileBacked bool
	table      atomic.Pointer[table]
	generation atomic.Int64

	// fileMu is a mutex whose wait can be cancelled. It is held during each use of the file, and guards lastStamp
	// and lastErr.
	fileMu    *semaphore.Weighted
	lastStamp fileStamp // the file's stamp when Refresh last read it
	lastErr   error     // what was wrong with the file's contents then, or nil

	// mu guards unsaved, and is held to replace table. It is never held during a use of the file.
	mu      sync.Mutex
	unsaved []proposal
}

// proposal is a record that has not been written to the file yet.
type proposal struct {
	record
	// keepExisting, if not nil, reports whether a stored decision with the same id should be kept instead.
	keepExisting func(cache.Decision) bool
}

// yieldsTo reports whether t holds a decision that should be kept instead of the proposal.
func (p proposal) yieldsTo(t *table) bool {
	i, found := search(t.records, p.id)
	if !found || p.keepExisting == nil {
		return false
	}
	existing, _, err := t.records[i].decode()
	return err == nil && p.keepExisting(existing)
}

// acceptedRecords returns the records of the proposals that do not yield to a decision in t.
func acceptedRecords(proposals []proposal, t *table) (records []record) {
	for _, p := range proposals {
		if !p.yieldsTo(t) {
			records = append(records, p.record)
		}
	}
	return records
}

// newDB returns a DB that holds t and is not file-backed.
func newDB(path string, t *table) *DB {
	db := &DB{path: path, fileMu: semaphore.NewWeighted(1)}
	db.table.Store(t)
	return db
}

// InMemory returns an empty database with no file.
func InMemory() *DB { return newDB("", newTable(nil)) }

// New returns a database that is backed by the file at path. New does not read the file; [DB.Refresh] does.
//
// If the file does not exist, the first write creates it: as JSON Lines if its name ends in ".jsonl", and
// otherwise as a bbolt file.
func New(path string) (*DB, error) {
	if path == "" {
		return nil, errors.New("the database's path is empty")
	}
	absolute, err := filepath.Abs(path) // the process may change its working directory later
	if err != nil {
		return nil, withPath(path, err)
	}
	db := newDB(absolute, newTable(nil))
	db.fileBacked = true
	return db, nil
}

// Open calls [New], and then reads the file with [DB.Refresh].
func Open(path string) (*DB, error) {
	db, err := New(path)
	if err != nil {
		return nil, err
	}
	if err := db.Refresh(context.Background()); err != nil {
		return nil, err
	}
	return db, nil
}

// Path returns the path of the database's file, or "" if it has no file.
func (db *DB) Path() string { return db.path }

// Len returns the number of decisions in memory, including those for later kinds of shape.
func (db *DB) Len() int { return len(db.table.Load().records) }

// CountLater returns the number of decisions for later kinds of shape.
func (db *DB) CountLater() (count int) {
	for _, r := range db.table.Load().records {
		if r.class == laterShape {
			count++
		}
	}
	return count
}

// Generation returns a counter that increases whenever the decisions in memory may have changed.
func (db *DB) Generation() int64 { return db.generation.Load() }

// Get returns the decisions in memory for k, newest first. A key has one decision for each set of family versions
// that has raced. If some decisions cannot be decoded, Get returns the others together with an error.
func (db *DB) Get(k cache.Key) ([]cache.Decision, error) {
	t, prefix := db.table.Load(), identityOf(cache.Decision{Key: k}).prefix()
	if known, found := t.decoded.Load(prefix); found {
		return cloneAll(known.([]cache.Decision)), nil
	}
	all, err := db.decodeAll(t.withPrefix(prefix))
	slices.SortStableFunc(all, func(a, b cache.Decision) int { return b.Date.Compare(a.Date) })
	if err == nil && len(all) > 0 {
		t.decoded.Store(prefix, cloneAll(all))
	}
	return all, err
}

func cloneAll(decisions []cache.Decision) (clones []cache.Decision) {
	for _, d := range decisions {
		clones = append(clones, d.Clone())
	}
	return clones
}

// All returns every decision in memory, in a fixed order, except those for later kinds of shape. If some decisions
// cannot be decoded, All returns the others together with an error.
func (db *DB) All() ([]cache.Decision, error) { return db.decodeAll(db.table.Load().records) }

// decodeAll returns the decisions of the records that can be decoded, and the first error among the others.
// It checks the records of later kinds of shape too, but leaves them out.
func (db *DB) decodeAll(records []record) (all []cache.Decision, firstErr error) {
	for _, r := range records {
		d, _, err := r.decode()
		switch {
		case err != nil:
			firstErr = cmp.Or(firstErr, withPath(db.path, err))
		case r.class != laterShape:
			all = append(all, d)
		}
	}
	return all, firstErr
}

// ShapesOfKind returns the shapes that have a decision for k's device and variant, and have the same [Kind]
// as k's shape.
func (db *DB) ShapesOfKind(k cache.Key) []gemm.Shape {
	k.Shape = Kind(k.Shape)
	return slices.Clone(db.table.Load().shapesByKind()[k])
}

// Devices returns the device models for which the database has decisions, for any kind of shape.
func (db *DB) Devices() (models []string) {
	t := db.table.Load()
	// Records are sorted by id, which starts with the model, so each model's records are adjacent.
	for rest := t.records; len(rest) > 0; {
		model, _, _ := strings.Cut(rest[0].id, "|")
		models = append(models, model)
		count := len(t.withPrefix(model + "|"))
		rest = rest[count:]
	}
	return models
}

// Refresh reads the file again if it has changed. A missing file is not an error. After an error, the database
// keeps the decisions that it already had.
func (db *DB) Refresh(ctx context.Context) error {
	return db.useFile(ctx, func() error {
		if db.lastStamp.matches(db.path) {
			return db.lastErr
		}

		stamp := stampOf(db.path)
		t, err := readPath(ctx, db.path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err == nil:
			db.setContents(t, 0)
		case !isContentError(err):
			return err // the failure may be temporary, so do not remember it
		}
		db.lastStamp = stamp
		db.lastErr = err
		return err
	})
}

// setContents replaces the decisions in memory with t, the file's contents, plus any proposals that are still
// unsaved. The argument saved counts the proposals at the front of db.unsaved that have just been written.
func (db *DB) setContents(t *table, saved int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.unsaved = db.unsaved[saved:]
	pending := acceptedRecords(db.unsaved, t)
	db.table.Store(t.with(pending...))
	db.generation.Add(1)
}

// Put adds d to the database and writes it to the file. It replaces any decision with the same key and family
// versions. If the write fails, d is still served from memory, and the next Put or Flush retries the write.
func (db *DB) Put(ctx context.Context, d cache.Decision) error { return db.Propose(ctx, d, nil) }

// Propose is like [DB.Put], unless the file holds a decision that d would replace, and keepExisting returns true
// for it. That decision then stays in the file, and the database serves it instead of d.
//
// The file is locked during the check and the write, so concurrent writers all end up with the same decision.
func (db *DB) Propose(ctx context.Context, d cache.Decision, keepExisting func(existing cache.Decision) bool) error {
	r, err := encode(d)
	if err != nil {
		return err
	}

	db.mu.Lock()
	db.table.Store(db.table.Load().with(r))
	if db.fileBacked {
		db.unsaved = append(db.unsaved, proposal{record: r, keepExisting: keepExisting})
	}
	db.generation.Add(1)
	db.mu.Unlock()

	return db.Flush(ctx)
}

// Flush writes every unsaved decision to the file. [DB.Put] and [DB.Propose] end by calling it, and a decision stays
// unsaved until some call succeeds.
func (db *DB) Flush(ctx context.Context) error {
	return db.useFile(ctx, func() error {
		db.mu.Lock()
		batch := slices.Clone(db.unsaved)
		db.mu.Unlock()
		if len(batch) == 0 {
			return nil
		}

		t, err := addRecords(ctx, db.path, func(old *table) []record { return acceptedRecords(batch, old) })
		if err != nil {
			return err
		}
		db.setContents(t, len(batch))
		return nil
	})
}

// useFile calls f with fileMu held, and adds the path to any error. It does nothing if the DB is not file-backed.
// The context cancels only a wait: if fileMu is free, f is called even when ctx has already ended.
func (db *DB) useFile(ctx context.Context, f func() error) error {
	if !db.fileBacked {
		return nil
	}
	if !db.fileMu.TryAcquire(1) {
		if err := db.fileMu.Acquire(ctx, 1); err != nil {
			return withPath(db.path, err)
		}
	}
	defer db.fileMu.Release(1)
	return withPath(db.path, f())
}
