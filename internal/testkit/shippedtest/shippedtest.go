// Package shippedtest gives tests the shipped decisions as they would be if this build had raced them.
//
// The real ones are made again only for a release, so a change to a kernel leaves some of them stale until then.
package shippedtest

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// Relabelled returns a temporary copy of one GPU model's shipped database, whose decisions name this build's version
// of each of gemmtune's own families.
func Relabelled(t testing.TB, db *store.DB) *store.DB {
	t.Helper()
	build, err := lookup.FamiliesOf(db.Devices()[0], nil)
	testkit.OK(t, err)
	relabelled, err := db.Map(func(d cache.Decision) cache.Decision {
		maps.Copy(d.Families, build.Versions())
		return d
	})
	testkit.OK(t, err)

	path := filepath.Join(t.TempDir(), filepath.Base(db.Path()))
	testkit.OK(t, store.Rewrite(t.Context(), path, func(*store.DB) (*store.DB, error) { return relabelled, nil }))
	copies, err := store.Load(path)
	testkit.OK(t, err)
	return copies[0]
}

// RacedByCuBLASLt returns the decisions in which a kernel of cuBLASLt's took part, wrapped or not.
// It has none for grouped shapes, nor for block scales with an M that is not a multiple of 4.
func RacedByCuBLASLt(decisions []cache.Decision) []cache.Decision {
	usesLibrary := func(e cache.Entrant) bool { return slices.Contains(registry.Families(e), "cublaslt") }
	return slices.DeleteFunc(slices.Clone(decisions), func(d cache.Decision) bool {
		return !slices.ContainsFunc(d.Entrants, usesLibrary)
	})
}
