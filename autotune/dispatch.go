package autotune

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/extent"
)

// slot is a shape's plan, once there is one. Whoever races for it holds the lock.
type slot struct {
	shape  gemm.Shape // canonical
	plan   atomic.Pointer[Plan]
	making lock

	// untimed stands in until then, for callers who cannot wait.
	untimed atomic.Pointer[Plan]
}

// request is what a caller asks of a plan.
type request int

const (
	anyPlan     request = iota
	ownPlan             // one that is not borrowed
	settledPlan         // one that another try could not better
)

func (want request) isMetBy(p *Plan, policy Policy) bool {
	switch {
	case p == nil, want == settledPlan && p.misses():
		return false
	case want != anyPlan && policy == TuneNow:
		return p.decision.Shape == p.shape || p.shape.Empty()
	}
	return true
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
			s.plan.Store(&Plan{engine: e, origin: origin{shape: s.shape, source: Untuned}, launchers: &launchers{}, extents: extent.Of(s.shape)})
		}
		s = e.slots.add(shape, e.slots.add(s.shape, s))
	}
	if e.calls.Closed() {
		return nil, errClosed
	}
	return s, nil
}

// Dispatch returns the plan for a shape: from memory, from a database, or else as [Options.OnMiss] says.
// A race runs on scratch memory of its own, and holds up only the callers who need one too.
func (e *Engine) Dispatch(shape gemm.Shape) (*Plan, error) {
	return e.DispatchContext(context.Background(), shape)
}

// DispatchContext is [Engine.Dispatch], but gives up within about one launch when the context ends.
// Nothing is stored then, and any other caller who waits for the shape takes the race over.
func (e *Engine) DispatchContext(ctx context.Context, shape gemm.Shape) (*Plan, error) {
	if plan := e.hit(&shape); plan != nil {
		return plan, nil
	}
	return e.dispatch(ctx, shape, anyPlan)
}

// hit is the short way to a plan that is in memory, or returns nil. The long way copies the shape many times.
func (e *Engine) hit(shape *gemm.Shape) *Plan {
	if s := e.slots.find(*shape); s != nil && !e.calls.Closed() {
		if plan := s.plan.Load(); plan != nil && !plan.misses() {
			e.hits.add()
			return plan
		}
	}
	return nil
}

// dispatch is [Engine.plan], and counts the hit or the miss.
func (e *Engine) dispatch(ctx context.Context, shape gemm.Shape, want request) (*Plan, error) {
	plan, raced, err := e.plan(ctx, shape, want)
	e.count(shape, plan, raced, err)
	return plan, err
}

func (e *Engine) count(shape gemm.Shape, plan *Plan, raced bool, err error) {
	switch {
	case err == nil && !raced && !plan.misses():
		e.hits.add()
	case err == nil || raced || errors.Is(err, ErrMiss):
		e.miss(shape.Canonical())
	}
}

// plan makes one, unless the shape has one that will do, and says whether that took a race.
func (e *Engine) plan(ctx context.Context, shape gemm.Shape, want request) (plan *Plan, raced bool, err error) {
	s, err := e.slotOf(shape)
	if err != nil {
		return nil, false, err
	}
	old := s.plan.Load()
	if want.isMetBy(old, e.options.OnMiss) {
		return old, false, nil
	}
	err = e.during(ctx, func(ctx context.Context) (err error) {
		raced, err = e.replace(ctx, s, old, want)
		return err
	})
	if err != nil {
		return nil, raced, fmt.Errorf("dispatching %v: %w", s.shape, withContextError(ctx, err))
	}
	return s.plan.Load(), raced, nil
}

// DispatchUntimed is [Engine.Dispatch] for a caller who cannot wait. It never races, waits for a race
// or opens a database, though a shape's first miss is added to any [Options.MissFile].
// Where the policy is [TuneNow], it acts as if that were [Untimed].
func (e *Engine) DispatchUntimed(shape gemm.Shape) (*Plan, error) {
	plan, err := e.planUntimed(shape)
	e.count(shape, plan, false, err)
	return plan, err
}

func (e *Engine) planUntimed(shape gemm.Shape) (plan *Plan, err error) {
	s, err := e.slotOf(shape)
	if err != nil {
		return nil, err
	}
	if plan = s.plan.Load(); plan != nil {
		return plan, nil
	}
	// What has been stored or read since may serve it.
	generation, old := e.cache.Generation(), s.untimed.Load()
	if old != nil && (!old.misses() || old.generation == generation) {
		return old, nil
	}
	if !e.calls.Enter() {
		return nil, errClosed
	}
	defer e.calls.Leave()
	found := e.find(s.shape, true)
	if plan = e.recall(s.shape, found, nil); plan == nil {
		if plan, err = e.makeDo(s.shape, found); err != nil {
			return nil, fmt.Errorf("dispatching %v: %w", s.shape, err)
		}
	}
	place := &s.untimed
	if plan.generation = generation; plan.source == Cached || plan.source == Shipped {
		place, old = &s.plan, nil
	}
	place.CompareAndSwap(old, plan)
	return place.Load(), nil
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
func (e *Engine) replace(ctx context.Context, s *slot, old *Plan, want request) (raced bool, err error) {
	if err := s.making.acquire(ctx); err != nil {
		return false, err
	}
	defer s.making.release()
	if now := s.plan.Load(); now != old && min(want, ownPlan).isMetBy(now, e.options.OnMiss) {
		return now.source == Tuned, nil
	}
	plan, raced, err := e.makePlan(ctx, s.shape, want)
	if err == nil {
		s.plan.Store(plan)
	}
	return raced, err
}
