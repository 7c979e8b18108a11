package autotune

import (
	"context"
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
)

// Policy is what an engine does for a shape that no fresh decision serves.
type Policy string

// The policies. Those that never time run a stale decision's best finalist that still stands, or else the default.
const (
	TuneNow Policy = "tune"    // race it
	Untimed Policy = "untimed" // never time, and run the default
	Fail    Policy = "fail"    // never time, and return [ErrMiss]
)

func (e *Engine) missError(shape gemm.Shape) error {
	return errors.Join(fmt.Errorf("%w: %s", ErrMiss, e.finder.Absence(shape)), e.unread)
}

// makePlan returns a plan as the policy says, and whether that took a race.
func (e *Engine) makePlan(ctx context.Context, shape gemm.Shape, want request) (plan *Plan, raced bool, err error) {
	timing := e.options.OnMiss == TuneNow
	borrow := !timing || want == anyPlan
	var check checkFunc
	if timing {
		check = func(entrant cache.Entrant) bool {
			passes := e.passes(ctx, shape, entrant)
			err = context.Cause(ctx) // a check that was cut short must not leave a lesser plan
			return passes
		}
	}
	if plan = e.recall(shape, e.find(shape, borrow), check); plan != nil {
		return plan, false, err
	}
	e.refresh(ctx)
	h := e.find(shape, borrow)
	if plan = e.recall(shape, h, check); plan != nil {
		return plan, false, err
	}
	if !timing {
		plan, err = e.makeDo(shape, h)
		return plan, false, err
	}
	if wide := e.lenderFor(shape, h); borrow && wide != shape {
		if lender, raced, failure := e.plan(ctx, wide, ownPlan); failure == nil {
			if plan = e.borrow(shape, lender.origin, check); plan != nil {
				return plan, raced, err
			}
		}
		borrow = false
	}
	if plan, err = e.tuneInTurn(ctx, shape, borrow); plan == nil && err == nil {
		plan, _, err = e.makePlan(ctx, shape, want)
	}
	return plan, true, err
}

// tuneInTurn returns no plan if the shape may borrow, and the races that it waited for have given it a lender to race or to use.
func (e *Engine) tuneInTurn(ctx context.Context, shape gemm.Shape, borrow bool) (*Plan, error) {
	if err := e.turn.acquire(ctx); err != nil {
		return nil, err
	}
	defer e.turn.release()
	e.refresh(ctx)
	h := e.find(shape, borrow)
	if plan := e.recall(shape, lookup.Holdings{Own: h.Own}, nil); plan != nil || borrow && e.lenderFor(shape, h) != shape {
		return plan, nil
	}
	return e.tune(ctx, shape, h.Own)
}
