package tuner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/plan"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/resolver"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/routing"
	"github.com/gemmtune/gemmtune/internal/store"
)

// These are reasons why a race's decision is not stored.
var (
	ErrNoisy  = errors.New("the device was too busy to time")
	ErrBudget = errors.New("the time budget ran out")
)

// backgroundFinalFactor lengthens a final in the background. Nobody waits for it, and its samples vary more, because
// the GPU's clock follows the program's bursts.
const backgroundFinalFactor = 2

// raceAndStore races a shape and returns its plan. It stores the decision if the race can be trusted.
// The caller holds the device's lock.
func (t *Tuner) raceAndStore(ctx context.Context, shape gemm.Shape, j job) (p *plan.Plan, err error) {
	start := time.Now()
	settled := false
	defer func() {
		t.History.Add(shape, p, settled)
		t.races.Add(1)
		t.raceTime.Add(int64(time.Since(start)))
	}()

	// The shape may have earlier decisions, but none that is both fresh and usable.
	earlier := t.Resolver.Find(shape, false).Own
	lineup := t.lineUp(shape, earlier)
	result, raceErr := t.runRace(ctx, shape, lineup, earlier, j)
	if raceErr != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	decision := t.Databases.NewDecision(shape, result.Ranking, start)
	decision.Method.Effort = lineup.effort
	decision.FirstChoiceMicros = result.BaselineMicros
	for i := range earlier {
		lookup.CountRefusals(&decision, earlier[i].Decision)
		t.Databases.CopyBans(&earlier[i].Decision, decision)
	}

	if errors.Is(raceErr, ErrBudget) {
		if p := t.fromFinishedRace(earlier); p != nil {
			return p, nil
		}
		decision.Method.CutShortAt = t.Budget
		if decision.Winner().Timed() {
			raceErr = nil // the best candidate so far wins
		}
	}
	whyUnsettled, err := classify(result, raceErr)
	if err != nil {
		return nil, err
	}
	// A race that only lacked an entrant has trustworthy times, so its winner is better than an untimed plan.
	hasCleanWinner := decision.Winner().Timed() && !errors.Is(whyUnsettled, ErrNoisy) && raceErr == nil
	if whyUnsettled != nil && j.mustSettle && !hasCleanWinner {
		return nil, whyUnsettled
	}
	if whyUnsettled != nil {
		return t.unsettledPlan(decision, earlier, whyUnsettled)
	}

	p, err = t.Resolver.FromDecision(decision)
	if err != nil {
		return nil, err
	}
	t.Logger.Debug().Stringer("shape", shape).Str("winner", p.Entrant.FullName()).Float64("seconds", decision.Seconds).Msg("raced")
	settled = true
	return t.store(ctx, p, earlier), nil
}

// runRace checks and times a shape's candidates on scratch operands, within the budget.
// Even with an error, its result ranks every entrant.
func (t *Tuner) runRace(ctx context.Context, shape gemm.Shape, l lineup, earlier []lookup.Found, j job) (race.Result, error) {
	if t.Budget > 0 && !j.background {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.Budget, ErrBudget)
		defer cancel()
	}
	entrants := slices.Concat(l.entrants, t.baselines(shape))
	supervision := j.supervision
	supervision.Fatal = t.fatalCandidates(earlier, supervision.Fatal)
	method := rig.Method{
		WarmCache:  t.Databases.Method.WarmCache,
		BackToBack: t.Databases.Method.BackToBack,
		Background: j.background,
	}

	result := race.NotRun(entrants, supervision)
	err := t.withHarness(ctx, shape, method, func(harness race.Harness) (err error) {
		rules := l.rules
		rules.Graphs = t.Databases.Graphs
		rules.NoiseLimits = t.rig.NoiseLimits()
		if shape.Groups > 0 {
			rules.Routings = routing.TypicalCount
			// Experts are usually too large to keep several copies of, so nearly every launch needs its own L2 flush.
			// That doubles the time that a sample takes.
			rules.SampleTime /= 2
		}
		if j.background {
			rules.OnlyIfIdle = true
			rules.MaxRounds *= backgroundFinalFactor
			rules.FinalTime *= backgroundFinalFactor
		}
		result, err = race.Run(ctx, harness, rules, entrants, supervision)
		return err
	})
	return result, err
}

// fromFinishedRace returns a plan from an earlier race that ran to its end, at any effort, or nil.
// Such a race knows more than one that the budget has cut short.
func (t *Tuner) fromFinishedRace(earlier []lookup.Found) *plan.Plan {
	anyFinished := t.Databases.Requirements
	anyFinished.Effort = store.LeastEffort
	anyFinished.Budget = 0
	anyFinished.Graphs = false
	var decisions []lookup.Found
	for _, found := range earlier {
		found.Stale = anyFinished.Staleness(found.Decision)
		decisions = append(decisions, found)
	}
	return t.Resolver.FromExact(decisions)
}

// classify sorts the way in which a race ended. It returns a reason why the result may be used but not stored,
// or an error that leaves no result, or neither.
func classify(result race.Result, raceErr error) (whyUnsettled, err error) {
	switch {
	case errors.Is(raceErr, ErrBudget), errors.Is(raceErr, device.ErrOutOfMemory), errors.Is(raceErr, device.ErrTooBig):
		return raceErr, nil
	case errors.Is(raceErr, rig.ErrBlocks):
		return fmt.Errorf("%w: %w (is CUDA_LAUNCH_BLOCKING set?)", ErrNoisy, raceErr), nil
	case errors.Is(raceErr, rig.ErrYielded):
		return fmt.Errorf("%w: %w", ErrNoisy, raceErr), nil
	case raceErr != nil:
		return nil, raceErr
	case result.Noise != nil:
		return fmt.Errorf("%w: %w", ErrNoisy, result.Noise), nil
	}
	return result.Absent, nil
}

// unsettledPlan returns the plan of a race whose decision is not stored. If that race timed nothing, an earlier
// decision is the better guide, even a stale one.
func (t *Tuner) unsettledPlan(decision cache.Decision, earlier []lookup.Found, reason error) (p *plan.Plan, err error) {
	if !decision.Winner().Timed() && len(earlier) > 0 {
		p, err = t.Resolver.Untimed(decision.Shape, lookup.Matches{Own: earlier})
	} else {
		p, err = t.Resolver.FromDecision(decision)
	}
	if errors.Is(err, resolver.ErrNoCandidate) && errors.Is(reason, device.ErrOutOfMemory) {
		return nil, t.Resolver.NoCandidate(reason) // The caller must be able to tell that a later try may succeed.
	}
	if err != nil {
		return nil, err
	}
	p.Unsettled = reason
	t.Logger.Warn().Err(reason).Stringer("shape", decision.Shape).Str("using", p.Entrant.FullName()).Msg("no decision is stored")
	return p, nil
}
