// Package autotune finds the fastest correct kernel for each GEMM shape, and remembers it.
//
// [Dispatch] turns a shape into a [Plan], and [Plan.Run] enqueues it. The first Dispatch of a shape races the
// candidates on the device and stores the decision. Later calls, in this process or another, time nothing.
package autotune

import (
	"context"
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/background"
	"github.com/gemmtune/gemmtune/internal/bridge"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/inflight"
	"github.com/gemmtune/gemmtune/internal/plan"
	"github.com/gemmtune/gemmtune/internal/resolver"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/tuner"
)

func init() {
	bridge.ResolverOf = func(engine any) *resolver.Resolver { return engine.(*Engine).resolver }
}

// Engine dispatches GEMMs on one device. It is safe for concurrent use.
type Engine struct {
	// A shape passes through these three parts in order, until one has a plan for it. See dispatch.go.
	plans    planCache
	resolver *resolver.Resolver
	tuner    *tuner.Tuner
	// queue holds the shapes that wait for the tuner under the policy Background. Otherwise it is nil.
	queue *background.Queue

	options   Options
	device    device.Device
	families  *registry.Set
	databases *resolver.Databases
	builder   *plan.Builder

	hits   counter
	misses missLog
	stale  staleCache

	// calls are those that Close waits for, and Close cancels the context closing to end them sooner.
	calls       inflight.Calls
	closing     context.Context
	cancelCalls context.CancelFunc
	closeOnce   func() error
}

// Device returns the engine's device, from which streams and buffers come.
// On a GPU it is a *cuda.Device, which can also borrow streams.
func (e *Engine) Device() device.Device { return e.device }

// Flush writes any decision that could not be stored when it was made, and the counts of recorded misses.
// If it returns nil, every settled decision is in the database.
func (e *Engine) Flush() error {
	return errors.Join(e.databases.Writable.Flush(context.Background()), e.misses.flush())
}

// Close ends any race, flushes, and waits for the work on the device's streams. It then frees those streams,
// their buffers and the plans. It returns the errors that the streams still held for their next Sync.
// Closing again returns the same result. While a stream is being captured, Close only returns an error.
func (e *Engine) Close() error {
	var capturing bool
	rig.BetweenCaptures(func() { capturing = e.device.Memory().Capturing() })
	if capturing {
		return fmt.Errorf("closing the engine: %w", device.ErrCapturing)
	}
	return e.closeOnce()
}

func (e *Engine) shutDown() error {
	e.cancelCalls()
	e.calls.Close()
	e.plans.clear() // or each plan and its clean-up would keep one another alive

	// The order matters: the streams must finish before their kernels are unloaded.
	err := errors.Join(
		e.Flush(),
		e.tuner.Close(),
		e.device.Memory().Close(),
		e.builder.Close(),
		e.families.Close(),
		e.device.Close(),
	)
	if err != nil {
		return uniqueLines{err} // on a lost device, every release fails with the same message
	}
	return nil
}

// whileOpen calls f with a context that also ends when the engine closes. Close waits for f.
func (e *Engine) whileOpen(ctx context.Context, f func(context.Context) error) error {
	if !e.calls.Enter() {
		return plan.ErrEngineClosed
	}
	defer e.calls.Leave()
	callCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopWatching := context.AfterFunc(e.closing, func() { cancel(plan.ErrEngineClosed) })
	defer stopWatching()

	err := f(callCtx)
	// The caller's context may have been given any cause, but callers test for its standard error.
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}
