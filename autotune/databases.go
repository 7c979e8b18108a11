package autotune

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
)

// shipped is a variable so that a test can fill it.
var shipped = store.Shipped

// openDatabases leaves out any that cannot be read, since a program can run without it.
func (e *Engine) openDatabases() error {
	o := e.options
	var faults []error
	layers := func(more []*store.DB, err error) {
		e.finder.Layers, faults = append(e.finder.Layers, more...), append(faults, err)
	}
	var err error
	if e.cache, err = o.ownCache(); err != nil {
		return err
	}
	layers([]*store.DB{e.cache}, e.cache.Refresh(context.Background()))
	e.ownFault.Store(faults[0] != nil)
	for _, path := range o.ReadOnly {
		layers(store.Load(path))
	}
	for _, files := range o.ReadOnlyFS {
		layers(store.LoadFS(files))
	}
	if !o.NoShipped {
		model := e.Device().Info().Model
		if len(o.Aliases) > 0 {
			model = "" // which gives them all
		}
		layers(store.LoadFS(shipped(model)))
	}
	if e.unread = errors.Join(faults...); e.unread != nil {
		o.Logger.Warn().Err(e.unread).Msg("going on without a database")
	}

	e.finder.Needs, e.finder.Variant = o.needs(e.backend.versions()), o.variant()
	if e.finder.Models, err = lookup.Models(e.Device().Info().Model, o.Aliases, e.finder.Layers); err != nil {
		return invalidOptions("%v", err)
	}
	return nil
}

func (o Options) ownCache() (*store.DB, error) {
	path := o.DB
	if path == "" {
		var err error
		if path, err = DefaultDB(); err != nil {
			o.Logger.Warn().Err(err).Msg("decisions will not be kept")
			path = InMemory
		}
	}
	if path == InMemory {
		return store.InMemory(), nil
	}
	return store.New(path)
}

func (o Options) needs(families map[string]string) lookup.Needs {
	return lookup.Needs{Families: families, Effort: o.Effort.String(), Budget: o.Budget, Excludes: func(e cache.Entrant) bool { return o.excludedBy(e) != "" }}
}

// variant is as in [cache.Key].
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
	return strings.Join(parts, "/")
}

// key returns where this engine's decision for a shape is kept.
func (e *Engine) key(shape gemm.Shape) cache.Key {
	return cache.Key{Device: e.finder.Models[0], Shape: shape, Variant: e.finder.Variant}
}

// refresh looks for what other processes have stored.
func (e *Engine) refresh(ctx context.Context) {
	if e.options.Frozen {
		return
	}
	if err := e.cache.Refresh(ctx); err != nil && ctx.Err() == nil {
		e.warnOfOwn(err)
	}
}

// warnOfOwn logs the first fault of the engine's own database.
func (e *Engine) warnOfOwn(err error) {
	if !e.ownFault.Swap(true) {
		e.options.Logger.Warn().Err(err).Msg("decisions are kept in memory until the database can be used")
	}
}

// DatabaseError returns why any database could not be read when the engine opened, or nil.
// The engine has gone on without it.
func (e *Engine) DatabaseError() error { return e.unread }

// Stored is a decision in one of an engine's databases.
type Stored struct {
	cache.Decision
	// Database is the file that holds it.
	Database string `json:"database"`
	// Objection says why it does not serve this engine, or is empty if it can.
	Objection string `json:"objection,omitempty"`
}

// Decisions returns all that the engine's databases hold, for any device, in the order of the databases.
// With an error, it returns those that it could read.
func (e *Engine) Decisions() (all []Stored, err error) {
	for _, layer := range e.finder.Layers {
		decisions, layerErr := layer.All()
		for _, d := range decisions {
			all = append(all, Stored{d, layer.Path(), e.finder.Objection(d)})
		}
		err = errors.Join(err, layerErr)
	}
	return all, err
}
