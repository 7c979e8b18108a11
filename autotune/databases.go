package autotune

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/resolver"
	"github.com/gemmtune/gemmtune/internal/store"
)

// shipped is a variable so that a test can replace the embedded databases.
var shipped = store.Shipped

// openDatabases reads an engine's databases. It leaves out any that cannot be read.
func openDatabases(dev device.Device, cat *catalog.Catalog, o Options) (*resolver.Databases, error) {
	own, err := o.ownDatabase()
	if err != nil {
		return nil, err
	}
	requirements := lookup.Requirements{
		Families: cat.Families,
		Effort:   o.Effort.String(),
		Budget:   o.Budget,
		Graphs:   o.TimeGraphs && o.OnMiss.tunes() && o.Device != device.Host,
		Excludes: cat.Excludes,
	}
	databases := &resolver.Databases{
		Finder:   lookup.Finder{Requirements: requirements, Variant: o.variant()},
		Writable: own,
		Method:   cache.Method{Effort: o.Effort.String(), WarmCache: o.WarmCache, BackToBack: o.BackToBack},
		Frozen:   o.Frozen,
		Logger:   o.Logger,
	}

	model := dev.Info().Model
	databases.ReadWritable()
	for _, path := range o.ReadOnly {
		databases.Add(store.Load(path))
	}
	for _, files := range o.ReadOnlyFS {
		databases.Add(store.LoadFS(files))
	}
	switch {
	case o.NoShipped:
	case len(o.Aliases) > 0:
		databases.Add(store.IndexFS(shipped(""))) // every model's, since an alias may name any
	default:
		databases.Add(store.IndexFS(shipped(model)))
	}
	if databases.OpenError != nil {
		o.Logger.Warn().Err(databases.OpenError).Msg("going on without a database")
	}

	databases.Models, err = lookup.Models(model, o.Aliases, databases.Layers)
	if err != nil {
		return nil, invalidOptions("%v", err)
	}
	return databases, nil
}

// ownDatabase returns the database that the engine writes to. It does not read it.
func (o Options) ownDatabase() (*store.DB, error) {
	path := o.ownPath()
	if path == InMemory {
		return store.InMemory(), nil
	}
	return store.New(path)
}

// ownPath returns [Options.DB] with its default filled in.
func (o Options) ownPath() string {
	if o.DB != "" {
		return o.DB
	}
	path, err := DefaultDB()
	if err != nil {
		o.Logger.Warn().Err(err).Msg("decisions will not be kept")
		return InMemory
	}
	return path
}

// variant returns the [cache.Key.Variant] of the engine's decisions, which names the options that change a race.
func (o Options) variant() string {
	var parts []string
	if o.AllTiers {
		parts = append(parts, "all-tiers")
	}
	if o.WarmCache {
		parts = append(parts, "warm-cache")
	}
	if o.MaxWorkspace != 0 {
		parts = append(parts, fmt.Sprintf("workspace=%d", o.maxWorkspace()))
	}
	if o.BackToBack {
		parts = append(parts, "back-to-back")
	}
	if o.BatchInvariant {
		parts = append(parts, "batch-invariant")
	}
	return strings.Join(parts, "/")
}

// DatabaseError returns why any database could not be read when the engine opened, or nil.
// The engine has gone on without that database.
func (e *Engine) DatabaseError() error { return e.databases.OpenError }

// Stored is a decision in one of an engine's databases.
type Stored struct {
	cache.Decision
	// Database is the file that holds the decision.
	Database string `json:"database"`
	// Objection says why the decision does not serve this engine. It is empty if the decision can.
	Objection string `json:"objection,omitempty"`
}

// Decisions returns everything that the engine's databases hold, for any device, in the order of the databases.
// With an error, it returns the decisions that it could read.
func (e *Engine) Decisions() (all []Stored, err error) {
	for _, db := range e.databases.Layers {
		decisions, readErr := db.All()
		err = errors.Join(err, readErr)
		for _, d := range decisions {
			all = append(all, Stored{Decision: d, Database: db.Path(), Objection: e.databases.Objection(d)})
		}
	}
	return all, err
}
