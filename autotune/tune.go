package autotune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// tune races a shape, and stores the decision if it can be trusted. The caller holds the turn.
func (e *Engine) tune(ctx context.Context, shape gemm.Shape, stale []lookup.Found) (*Plan, error) {
	start, settled := time.Now(), false
	defer func() {
		e.raced.add(shape, settled)
		e.raceTime.Add(int64(time.Since(start)))
		e.races.Add(1)
	}()
	budgeted := ctx
	if e.options.Budget > 0 {
		var cancel context.CancelFunc
		budgeted, cancel = context.WithTimeoutCause(ctx, e.options.Budget, ErrBudget)
		defer cancel()
	}
	result, err := e.race(e.barring(budgeted, stale), shape, e.lineUp(shape, stale))
	decision := e.decision(shape, result.Ranking, start)

	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	for i := range stale {
		e.amend(&stale[i].Decision, decision)
	}
	if errors.Is(err, ErrBudget) {
		if plan := e.recallFinished(stale); plan != nil {
			return plan, nil
		}
		if decision.Method.CutShortAt = e.options.Budget; decision.Winner().Timed() {
			err = nil
		}
	}
	unsettled, err := distrust(result, err)
	if err != nil {
		return nil, err
	}

	var plan *Plan
	if unsettled != nil && !decision.Winner().Timed() && len(stale) > 0 {
		plan, err = e.makeDo(shape, lookup.Holdings{Own: stale})
	} else {
		plan, err = e.planFromRace(decision)
	}
	if err != nil {
		return nil, err
	}
	if plan.unsettled = unsettled; unsettled != nil {
		e.options.Logger.Warn().Err(unsettled).Stringer("shape", shape).Str("using", plan.Winner()).Msg("no decision is stored")
		return plan, nil
	}
	e.options.Logger.Debug().Stringer("shape", shape).Str("winner", plan.Winner()).Float64("seconds", decision.Seconds).Msg("raced")
	settled = true
	return cmp.Or(e.store(ctx, decision, stale), plan), nil
}

// store keeps a decision, unless another engine has stored a fresh one during its race. It then returns
// that one's plan, so that the ranks of a job which share a database run the same kernel.
func (e *Engine) store(ctx context.Context, d cache.Decision, stale []lookup.Found) *Plan {
	err := e.cache.Propose(ctx, d, func(held cache.Decision) bool {
		refuted := slices.ContainsFunc(held.Entrants, func(was cache.Entrant) bool { return was.Timed() && condemnation(d, was) != nil })
		return !e.options.Force && !refuted && e.finder.Staleness(held) == "" && !slices.ContainsFunc(stale, isRace(held))
	})
	if err != nil {
		e.warnOfOwn(err)
	}
	if h := e.find(d.Shape, false); !slices.ContainsFunc(h.Own, isRace(d)) {
		return e.recall(d.Shape, h, nil)
	}
	return nil
}

// isRace returns a test of whether a stored decision is that of the same race.
func isRace(d cache.Decision) func(lookup.Found) bool {
	return func(found lookup.Found) bool { return found.Date.Equal(d.Date) && found.Seconds == d.Seconds }
}

// recallFinished returns a plan from a finished race of any effort, which knows more than one cut short, or nil.
func (e *Engine) recallFinished(stale []lookup.Found) *Plan {
	lesser := e.finder.Needs
	lesser.Effort, lesser.Budget = Quick.String(), 0
	for _, found := range stale {
		found.Stale = lesser.Staleness(found.Decision)
		if plan := e.recall(found.Shape, lookup.Holdings{Own: []lookup.Found{found}}, nil); plan != nil {
			return plan
		}
	}
	return nil
}

// distrust sorts the end of a race into a reason not to store it, or a failure.
func distrust(result race.Result, err error) (unsettled, failure error) {
	switch {
	case errors.Is(err, ErrBudget), errors.Is(err, device.ErrOutOfMemory), errors.Is(err, device.ErrTooBig):
		return err, nil
	case errors.Is(err, rig.ErrBlocks):
		return fmt.Errorf("%w: %w (is CUDA_LAUNCH_BLOCKING set?)", ErrNoisy, err), nil
	case err != nil:
		return nil, err
	case result.Noise != nil:
		return fmt.Errorf("%w: %w", ErrNoisy, result.Noise), nil
	}
	return result.Shortage, nil
}

// race returns a ranking of every entrant, even with an error.
func (e *Engine) race(ctx context.Context, shape gemm.Shape, entrants []race.Entrant) (race.Result, error) {
	result := race.WatchOf(ctx).Abandon(entrants)
	err := e.withScratch(ctx, shape, rig.Method{WarmCache: e.options.WarmCache, BackToBack: e.options.BackToBack}, func(scratch *rig.Scratch) (err error) {
		rules := efforts[e.options.Effort].rules
		rules.NoiseLimit = e.rig.NoiseLimit()
		result, err = race.Run(ctx, scratch, rules, entrants)
		return err
	})
	return result, err
}

// withScratch calls f with scratch operands. The caller holds the turn.
func (e *Engine) withScratch(ctx context.Context, shape gemm.Shape, method rig.Method, f func(*rig.Scratch) error) (err error) {
	if e.rig == nil {
		if e.rig, err = rig.New(e.Device()); err != nil {
			return err
		}
	}
	scratch, err := e.rig.NewScratch(ctx, shape, method)
	if err != nil {
		return err
	}
	defer func() {
		// A device that fails here matters more than a budget that ran out before.
		if failure := scratch.Close(); failure != nil && (err == nil || errors.Is(err, ErrBudget)) {
			err = failure
		}
	}()
	return f(scratch)
}

func (e *Engine) decision(shape gemm.Shape, ranking []cache.Entrant, start time.Time) cache.Decision {
	return cache.Decision{
		Key:      e.key(shape),
		Entrants: ranking,
		Families: e.backend.versions(),
		Method:   cache.Method{Effort: e.options.Effort.String(), WarmCache: e.options.WarmCache, BackToBack: e.options.BackToBack},
		Date:     time.Now().UTC().Truncate(time.Second),
		Seconds:  time.Since(start).Seconds(),
	}
}

// planFromRace returns the winner's plan, or the default's if the race ended before there was one.
func (e *Engine) planFromRace(d cache.Decision) (*Plan, error) {
	if d.Winner().Timed() {
		return e.newPlan(origin{shape: d.Shape, source: Tuned, decision: d}, d.Winner())
	}
	return e.defaultPlan(origin{shape: d.Shape, source: Untuned, decision: d}, d.Entrants)
}
