package autotune

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
)

// slot is a shape's plan, once there is one. Whoever makes it holds the lock.
type slot struct {
	plan   atomic.Pointer[Plan]
	making lock
}

// Dispatch returns the plan for a shape: from memory, from the database, or else from a race.
// A race runs on scratch memory of its own, and holds up only the callers who need one too.
func (e *Engine) Dispatch(shape gemm.Shape) (*Plan, error) {
	return e.DispatchContext(context.Background(), shape)
}

// DispatchContext is [Engine.Dispatch], but gives up within about one launch when the context ends.
// Nothing is stored then, and any other caller who waits for the shape takes the race over.
func (e *Engine) DispatchContext(ctx context.Context, shape gemm.Shape) (plan *Plan, err error) {
	if err := shape.Validate(); err != nil {
		return nil, err
	}
	shape = shape.Canonical()
	found, ok := e.slots.Load(shape)
	if !ok {
		found, _ = e.slots.LoadOrStore(shape, &slot{making: newLock()})
	}
	s := found.(*slot)
	if plan := s.plan.Load(); plan != nil && !e.calls.closed.Load() {
		return plan, nil
	}
	if err := e.during(ctx, func(ctx context.Context) error { return e.fill(ctx, s, shape) }); err != nil {
		return nil, fmt.Errorf("dispatching %v: %w", shape, withContextError(ctx, err))
	}
	return s.plan.Load(), nil
}

// withContextError makes sure that an error caused by a context's end wraps [context.Context.Err],
// whatever cause the context was given.
func withContextError(ctx context.Context, err error) error {
	if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

func (e *Engine) fill(ctx context.Context, s *slot, shape gemm.Shape) error {
	if err := s.making.acquire(ctx); err != nil {
		return err
	}
	defer s.making.release()
	if s.plan.Load() != nil {
		return nil
	}
	plan, err := e.makePlan(ctx, shape)
	s.plan.Store(plan)
	return err
}

func (e *Engine) makePlan(ctx context.Context, shape gemm.Shape) (*Plan, error) {
	if shape.Empty() {
		return &Plan{engine: e, shape: shape, source: Untuned}, nil
	}
	if plan := e.recall(shape, e.options); plan != nil {
		return plan, nil
	}
	if plan := e.recallFromDisk(ctx, shape); plan != nil {
		return plan, nil
	}
	if err := e.turn.acquire(ctx); err != nil {
		return nil, err
	}
	defer e.turn.release()
	// Another engine may have raced this shape while it had the turn.
	if plan := e.recallFromDisk(ctx, shape); plan != nil {
		return plan, nil
	}
	return e.tune(ctx, shape)
}
