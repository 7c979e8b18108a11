package autotune

import (
	"sync/atomic"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/plan"
)

// Source is where a plan's choice of kernel came from.
type Source string

// The sources. Later releases may add more.
const (
	// Tuned is a race that this engine ran.
	Tuned = Source(plan.Tuned)
	// Cached is a decision in the engine's own database.
	Cached = Source(plan.Cached)
	// Shipped is a decision in a read-only or embedded database.
	Shipped = Source(plan.Shipped)
	// Borrowed is the decision of another shape in the same buckets: see [gemm.Bucket].
	Borrowed = Source(plan.Borrowed)
	// Stale is a decision that would be raced again, if the engine were allowed to time.
	Stale = Source(plan.Stale)
	// Untuned means that nothing was timed, so the default runs.
	Untuned = Source(plan.Untuned)
)

// Plan is a shape with its kernel chosen. It is safe for concurrent use, on any streams of its
// device, until its engine closes.
type Plan struct {
	inner *plan.Plan
	// provisional is a copy of [plan.Plan.Provisional], which every dispatch reads.
	provisional bool
	// generation is that of the engine's database when [Engine.DispatchUntimed] last found nothing better than the plan.
	generation atomic.Int64
}

func newPlan(inner *plan.Plan) *Plan { return &Plan{inner: inner, provisional: inner.Provisional()} }

// isBorrowed reports whether the plan's decision, fresh or not, is another shape's.
func (p *Plan) isBorrowed() bool {
	return p.inner.Decision.Shape != p.inner.Shape && !p.inner.Shape.Empty()
}

// isBetterThan reports whether p has firmer ground than another plan of its shape: a stored decision where the other
// has none, or else the shape's own decision where the other borrows.
func (p *Plan) isBetterThan(other *Plan) bool {
	if p.provisional != other.provisional {
		return other.provisional
	}
	return other.isBorrowed() && !p.isBorrowed()
}

// Run checks the operands and enqueues the GEMM on a stream, which may be under graph capture.
// It does not wait for the device, unless the stream's workspace must grow and memory has run out.
// An error is also kept for the stream's next Sync.
//
// If the operands are less aligned than the winner needs, or there is no room for its workspace, Run tries the
// other finalists, then a kernel on aligned copies, and then the SIMT kernel. The first such run logs a warning.
func (p *Plan) Run(stream *device.Stream, o device.Operands) error { return p.inner.Run(stream, &o) }

// TryRun is [Plan.Run] for a caller that has a good way of its own to run the GEMM. It launches the winner or nothing.
//
// If the error wraps [candidates.ErrRefused], C is untouched and the caller can run the GEMM in its own way.
// No error is kept for the stream's next Sync.
func (p *Plan) TryRun(stream *device.Stream, o device.Operands) error {
	return p.inner.TryRun(stream, &o)
}

// Workspace returns the bytes of scratch memory that the plan's kernel needs. They come from the
// stream, unless the operands bring their own.
func (p *Plan) Workspace() int { return p.inner.Workspace() }

// Shape returns the plan's shape, in canonical form.
func (p *Plan) Shape() gemm.Shape { return p.inner.Shape }

// Source says where the plan's choice of kernel came from.
func (p *Plan) Source() Source { return Source(p.inner.Source) }

// Database returns the file from which the plan's decision was read, or "".
func (p *Plan) Database() string { return p.inner.Database }

// Winner returns the full name of the candidate that runs, or "" if C is empty. In a graph, a candidate that
// uses PDL may run without it, which gives the same bits.
func (p *Plan) Winner() string { return p.inner.Entrant.FullName() }

// Entrant returns the record of the candidate that runs. That is usually the decision's winner. It is another
// candidate if the winner cannot run here, or if the plan is [Borrowed] and the winner would not beat the default.
func (p *Plan) Entrant() cache.Entrant { return p.inner.Entrant }

// Decision returns the record of the race behind the plan. A [Borrowed] plan has the lending shape's decision.
func (p *Plan) Decision() cache.Decision { return p.inner.Decision.Clone() }

// Unsettled returns why the plan's decision was not stored: [ErrNoisy], [ErrBudget], a lack of memory, or a stream
// capture. Either of the last two may also have kept a stored winner from being built.
// Such a plan is correct but may be slow. [Engine.Prepare] tries its shape again, and so will the next engine.
// For any other plan, Unsettled returns nil.
func (p *Plan) Unsettled() error { return p.inner.Unsettled }
