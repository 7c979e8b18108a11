// Package plan turns a chosen candidate into something that can be launched, and launches it.
// It makes no choices and times nothing.
package plan

import (
	"sync/atomic"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// Source is where a plan's choice of candidate came from. Package autotune documents the values.
type Source string

// The sources.
const (
	Tuned    Source = "tuned"
	Cached   Source = "cached"
	Shipped  Source = "shipped"
	Borrowed Source = "borrowed"
	Stale    Source = "stale"
	Untuned  Source = "untuned"
)

// Origin is what a plan was made from.
type Origin struct {
	Source Source
	// Decision is for the plan's own shape, unless the plan borrows it from another.
	Decision cache.Decision
	// Database is the file from which the decision was read, or "".
	Database string
	// Unsettled, if not nil, says why the decision was not stored.
	Unsettled error
}

// Plan is a shape with its kernel chosen and built. It is safe for concurrent use.
type Plan struct {
	Origin
	// Shape is canonical.
	Shape gemm.Shape
	// Entrant is the candidate that runs, if it can take the operands.
	Entrant cache.Entrant

	builder *Builder
	kernels *kernels
	checker *operand.Checker

	warmedUp atomic.Bool
	// warnedOfDetour is set once a run has had to pass over the entrant, and that has been logged.
	warnedOfDetour atomic.Bool
}

// Provisional reports whether the plan has no fresh and stored decision behind it, although it could have.
func (p *Plan) Provisional() bool {
	return p.Unsettled != nil || p.Source == Stale || p.Source == Untuned && !p.Shape.Empty()
}

// Workspace returns the bytes of scratch memory that the entrant's kernel needs.
func (p *Plan) Workspace() int {
	if p.Shape.Empty() {
		return 0
	}
	return p.kernels.routes[0].kernel.Load().Workspace
}

// Device returns the device on which the plan runs.
func (p *Plan) Device() device.Device { return p.builder.Device }
