package autotune

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/race"
)

// slot is a shape's plan, once there is one. Whoever races for it holds the lock.
type slot struct {
	shape  gemm.Shape // canonical
	plan   atomic.Pointer[Plan]
	making lock

	// untimed is the default's plan, which stands in until then for callers who cannot wait.
	standIn sync.Mutex
	untimed *Plan
}

// slotOf returns the slot that all the spellings of a shape share.
func (e *Engine) slotOf(shape gemm.Shape) (*slot, error) {
	s := e.slots.find(shape)
	if s == nil {
		if err := shape.Validate(); err != nil {
			return nil, err
		}
		s = &slot{shape: shape.Canonical(), making: newLock()}
		if shape.Empty() {
			s.plan.Store(&Plan{engine: e, shape: s.shape, source: Untuned})
		}
		s = e.slots.add(shape, e.slots.add(s.shape, s))
	}
	if e.calls.Closed() {
		return nil, errClosed
	}
	return s, nil
}

// Dispatch returns the plan for a shape: from memory, from the database, or else from a race.
// A race runs on scratch memory of its own, and holds up only the callers who need one too.
func (e *Engine) Dispatch(shape gemm.Shape) (*Plan, error) {
	return e.DispatchContext(context.Background(), shape)
}

// DispatchContext is [Engine.Dispatch], but gives up within about one launch when the context ends.
// Nothing is stored then, and any other caller who waits for the shape takes the race over.
func (e *Engine) DispatchContext(ctx context.Context, shape gemm.Shape) (*Plan, error) {
	return e.dispatch(ctx, shape, func(*Plan) bool { return true })
}

// dispatch makes a plan, unless the shape has one that will do.
func (e *Engine) dispatch(ctx context.Context, shape gemm.Shape, willDo func(*Plan) bool) (*Plan, error) {
	s, err := e.slotOf(shape)
	if err != nil {
		return nil, err
	}
	old := s.plan.Load()
	if old != nil && willDo(old) {
		return old, nil
	}
	if err := e.during(ctx, func(ctx context.Context) error { return e.replace(ctx, s, old) }); err != nil {
		return nil, fmt.Errorf("dispatching %v: %w", s.shape, withContextError(ctx, err))
	}
	return s.plan.Load(), nil
}

// DispatchUntimed is [Engine.Dispatch] for a caller who cannot wait. It never races, waits for a race
// or reads the disk. If the shape has no decision yet, the plan runs the default.
func (e *Engine) DispatchUntimed(shape gemm.Shape) (plan *Plan, err error) {
	s, err := e.slotOf(shape)
	if err != nil {
		return nil, err
	}
	if plan = s.plan.Load(); plan != nil {
		return plan, nil
	}
	if !e.calls.Enter() {
		return nil, errClosed
	}
	defer e.calls.Leave()
	s.standIn.Lock()
	defer s.standIn.Unlock()
	if s.untimed != nil {
		return s.untimed, nil
	}
	if s.untimed = e.recall(s.shape, e.options); s.untimed != nil {
		s.plan.CompareAndSwap(nil, s.untimed)
		return s.untimed, nil
	}
	if s.untimed, err = e.planFromRace(e.decision(s.shape, race.Abandon(e.entrants(s.shape)).Ranking, time.Now())); err != nil {
		return nil, fmt.Errorf("dispatching %v: %w", s.shape, err)
	}
	return s.untimed, nil
}

// withContextError makes sure that an error caused by a context's end wraps [context.Context.Err],
// whatever cause the context was given.
func withContextError(ctx context.Context, err error) error {
	if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

// replace gives a slot a new plan, unless another caller has done so since it held the old one.
func (e *Engine) replace(ctx context.Context, s *slot, old *Plan) error {
	if err := s.making.acquire(ctx); err != nil {
		return err
	}
	defer s.making.release()
	if s.plan.Load() != old {
		return nil
	}
	plan, err := e.makePlan(ctx, s.shape)
	if err == nil {
		s.plan.Store(plan)
	}
	return err
}

func (e *Engine) makePlan(ctx context.Context, shape gemm.Shape) (*Plan, error) {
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
