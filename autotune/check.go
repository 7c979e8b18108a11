package autotune

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// checkedNeighbours is how many [Engine.Check] takes for each family. A race checks any that it times.
const checkedNeighbours = 9

// Verdict is the result of checking one candidate.
type Verdict struct {
	Candidate string // its full name
	Err       error  // nil if it is right
}

// Check runs every candidate that applies to a shape against the reference, however slow, with its
// overlapped launches and a few neighbours for each family. It times nothing and stores nothing.
// With an error, it returns the verdicts reached before it.
func (e *Engine) Check(ctx context.Context, shape gemm.Shape) (verdicts []Verdict, err error) {
	if err := shape.Validate(); err != nil || shape.Empty() {
		return nil, err
	}
	shape = shape.Canonical()
	err = e.during(ctx, func(ctx context.Context) error {
		if err := e.turn.acquire(ctx); err != nil {
			return err
		}
		defer e.turn.release()
		return e.withScratch(ctx, shape, rig.Method{WarmCache: true}, func(scratch *rig.Scratch) error {
			searched := map[string]bool{}
			queue := e.entrants(shape)
			for offered := len(queue); len(queue) > 0; queue, offered = queue[1:], offered-1 {
				entrant := queue[0]
				fault, err := checkEntrant(ctx, scratch, entrant, func(k candidates.Kernel) {
					others := k.Overlapped
					if k.Neighbours != nil && !searched[entrant.Family] {
						searched[entrant.Family], others = true, append(k.Neighbours(checkedNeighbours), others...)
					}
					for _, other := range others {
						queue = append(queue, entrant.Sibling(other))
					}
				})
				if err != nil {
					return fmt.Errorf("%s: %w", entrant.FullName(), err)
				}
				if offered <= 0 && errors.Is(fault, candidates.ErrRefused) {
					continue // a neighbour is only a guess
				}
				name := entrant.FullName()
				if !errors.Is(fault, candidates.ErrUnsupported) && !slices.ContainsFunc(verdicts, func(v Verdict) bool { return v.Candidate == name }) {
					verdicts = append(verdicts, Verdict{name, fault})
				}
			}
			return nil
		})
	})
	if err != nil {
		err = fmt.Errorf("checking %v: %w", shape, withContextError(ctx, err))
	}
	return verdicts, err
}

// checkEntrant returns the entrant's fault, if any, or an error that stops all checking.
func checkEntrant(ctx context.Context, scratch *rig.Scratch, entrant race.Entrant, built func(candidates.Kernel)) (fault, err error) {
	if entrant.Outcome == cache.Excluded || entrant.Outcome == cache.Unsupported {
		return candidates.ErrUnsupported, nil
	} else if entrant.Outcome != "" {
		return errors.New(entrant.Reason), nil
	}
	kernel, fault := entrant.Build()
	if fault != nil {
		return fault, nil
	}
	built(kernel)
	err = scratch.Check(ctx, kernel)
	if errors.Is(err, rig.ErrWrong) || errors.Is(err, rig.ErrLaunch) {
		fault, err = err, nil
	}
	return fault, errors.Join(err, kernel.Release())
}
