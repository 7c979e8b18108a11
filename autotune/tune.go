package autotune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/roster"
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

	plan, err := e.planFromRace(decision)
	if err != nil {
		return nil, err
	}
	if plan.unsettled = unsettled; unsettled != nil {
		e.options.Logger.Warn().Err(unsettled).Stringer("shape", shape).Str("using", plan.Winner()).Msg("no decision is stored")
		return plan, nil
	}
	e.options.Logger.Debug().Stringer("shape", shape).Str("winner", plan.Winner()).Float64("seconds", decision.Seconds).Msg("raced")
	settled = true
	if err := e.cache.Put(ctx, decision); err != nil {
		e.warnOfOwn(err)
	}
	return plan, nil
}

// barring keeps out of a context's races the candidates that were fatal in a shape's earlier ones.
func (e *Engine) barring(ctx context.Context, stale []lookup.Found) context.Context {
	watch, fatal := race.WatchOf(ctx), map[string]string{}
	for _, found := range stale {
		for _, was := range found.Entrants {
			if was.Fatal && !e.options.Force && e.finder.Stands(found.Decision, was) {
				fatal[was.FullName()] = was.Reason
			}
		}
	}
	maps.Copy(fatal, watch.Fatal)
	watch.Fatal = fatal
	return race.WithWatch(ctx, watch)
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

// defaultPlan takes the first built-in candidate that was not ruled out: a caller's own never runs unchecked.
func (e *Engine) defaultPlan(o origin, entrants []cache.Entrant) (*Plan, error) {
	var reasons []string
	for _, entrant := range entrants {
		if i := slices.IndexFunc(o.decision.Entrants, func(was cache.Entrant) bool {
			return (was.Outcome == cache.Wrong || was.Fatal) && was.FullName() == entrant.FullName()
		}); i >= 0 {
			entrant = o.decision.Entrants[i]
		}
		if entrant.Outcome == cache.Unreached && roster.Has(entrant.Family) {
			plan, err := e.newPlan(o, entrant)
			if err == nil {
				return plan, nil
			}
			entrant.Outcome, entrant.Reason = cache.Failed, err.Error()
		}
		reasons = append(reasons, strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", entrant.FullName(), entrant.Outcome, entrant.Reason), ": "))
	}
	return nil, fmt.Errorf("%w: %s", ErrNoCandidate, strings.Join(reasons, "; "))
}
