package autotune

import (
	"sync/atomic"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/extent"
)

// Source is where a plan's choice came from.
type Source string

// The sources. Later releases may add more.
const (
	Tuned    Source = "tuned"    // a race that this engine ran
	Cached   Source = "cached"   // the engine's own database
	Shipped  Source = "shipped"  // a read-only or embedded one
	Borrowed Source = "borrowed" // the decision for another shape in its buckets: see [gemm.Bucket]
	Stale    Source = "stale"    // a decision that would be raced again, if timing were allowed
	Untuned  Source = "untuned"  // nothing was timed
)

// Plan is a shape with its kernel chosen. It is safe for concurrent use, on any streams of its
// device, until its engine closes.
type Plan struct {
	origin
	*launchers
	engine     *Engine
	entrant    cache.Entrant
	extents    *extent.Extents
	generation int64 // of the engine's database, for a plan that stands in

	warm, detoured atomic.Bool
}

// origin is what a plan was made from.
type origin struct {
	shape     gemm.Shape
	source    Source
	decision  cache.Decision
	database  string
	unsettled error
}

// misses reports whether no fresh and stored decision is behind the plan, though one could be.
func (p *Plan) misses() bool {
	return p.unsettled != nil || p.source == Stale || p.source == Untuned && !p.shape.Empty()
}

// Workspace returns the bytes of scratch memory that the plan's kernel needs. They come from the
// stream, unless the operands bring their own.
func (p *Plan) Workspace() int {
	if len(p.routes) == 0 {
		return 0
	}
	return p.routes[0].kernel.Load().Workspace
}

// Shape returns the plan's shape, in canonical form.
func (p *Plan) Shape() gemm.Shape { return p.shape }

// Source says where the plan's choice came from.
func (p *Plan) Source() Source { return p.source }

// Database returns the file from which the plan's decision was read, or "".
func (p *Plan) Database() string { return p.database }

// Winner returns the full name of the candidate that runs, or "" if C is empty.
func (p *Plan) Winner() string { return p.entrant.FullName() }

// Entrant returns the record of the candidate that runs. That is the decision's winner, unless that
// cannot run here, or would not pay for a [Borrowed] plan.
func (p *Plan) Entrant() cache.Entrant { return p.entrant }

// Decision returns the whole race behind the plan. A [Borrowed] plan's is that of the shape that lent it.
func (p *Plan) Decision() cache.Decision { return p.decision.Clone() }

// Unsettled returns why the plan's choice was not stored: [ErrNoisy], [ErrBudget], or a lack of
// memory. The plan is correct but may be slow. [Engine.Prepare] races it again, as will the next engine.
// For any other plan it returns nil.
func (p *Plan) Unsettled() error { return p.unsettled }
