package tuner

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/race"
	"github.com/gemmtune/gemmtune/internal/rig"
)

// checkedNeighbours is how many neighbours [Tuner.CheckAll] takes for each family.
const checkedNeighbours = 9

// checkMethod asks for one copy of the operands, which is all that a check needs.
var checkMethod = rig.Method{WarmCache: true}

// CheckAll runs a shape's candidates against the reference, with their PDL launches and a few neighbours for each
// family. It reports each candidate that applies to the shape once, with what is wrong with it or nil. It times nothing.
//
// Under batch invariance it also compares bits. Other bits are an error if the candidate's family claims the reference
// order. Any other candidate that gives them does not apply.
func (t *Tuner) CheckAll(ctx context.Context, shape gemm.Shape, report func(candidate string, checkErr error)) error {
	return t.BetweenRaces(ctx, func() error {
		return t.withHarness(ctx, shape, checkMethod, func(harness race.Harness) error {
			return checkEach(ctx, harness, t.offeredEntrants(shape), t.Catalog.KeepsOrder(shape), report)
		})
	})
}

func checkEach(
	ctx context.Context, harness race.Harness, queue []race.Entrant, keepsOrder func(cache.Entrant) bool, report func(string, error),
) error {
	offered := len(queue)
	searched, reported := map[string]bool{}, map[string]bool{}
	for i := 0; i < len(queue); i++ {
		entrant, name := queue[i], queue[i].FullName()
		checkErr, err := checkEntrant(ctx, harness, entrant, func(k candidates.Kernel) {
			var related []candidates.Candidate
			if k.Neighbours != nil && !searched[entrant.Family] {
				searched[entrant.Family] = true
				related = k.Neighbours(checkedNeighbours)
			}
			related = append(related, k.Overlapped...)
			for _, candidate := range related {
				queue = append(queue, entrant.Sibling(candidate))
			}
		})
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}

		// A neighbour is only a guess, so a library that refuses to launch it is not wrong.
		refusedGuess := i >= offered && errors.Is(checkErr, candidates.ErrRefused)
		brokeItsClaim := errors.Is(checkErr, errOtherBits) && keepsOrder(entrant.Entrant)
		if refusedGuess || errors.Is(checkErr, candidates.ErrUnsupported) && !brokeItsClaim || reported[name] {
			continue
		}
		reported[name] = true
		report(name, checkErr)
	}
	return nil
}

// passesCheck reports whether a candidate computes a shape correctly. The caller holds the device's lock.
// It returns an error only if the check was cut short, because it then says nothing.
func (t *Tuner) passesCheck(ctx context.Context, shape gemm.Shape, candidate cache.Entrant, j job) (bool, error) {
	method := checkMethod
	method.Background = j.background
	failure := t.withScratch(ctx, shape, method, func(scratch *rig.Scratch) error {
		checkErr, err := checkEntrant(ctx, scratch, t.reenter(shape, candidate), func(candidates.Kernel) {})
		return cmp.Or(checkErr, err)
	})
	if errors.Is(failure, rig.ErrYielded) {
		return false, failure
	}
	return failure == nil, context.Cause(ctx)
}

// checkEntrant builds an entrant, shows its kernel to onBuilt, and checks it. It returns what is wrong with the
// entrant as checkErr, or else as err an error that stops all checking.
func checkEntrant(ctx context.Context, harness race.Harness, entrant race.Entrant, onBuilt func(candidates.Kernel)) (checkErr, err error) {
	if entrant.Outcome == cache.Excluded || entrant.Outcome == cache.Unsupported {
		return candidates.ErrUnsupported, nil
	}
	if entrant.Outcome != "" {
		return errors.New(entrant.Reason), nil
	}
	kernel, checkErr := entrant.Build()
	if checkErr != nil {
		return checkErr, nil
	}
	onBuilt(kernel)

	err = harness.Check(ctx, kernel)
	launchIsAtFault := errors.Is(err, rig.ErrLaunch) && !errors.Is(err, device.ErrOutOfMemory)
	if errors.Is(err, rig.ErrWrong) || launchIsAtFault || errors.Is(err, errOtherBits) {
		return err, kernel.Release()
	}
	return nil, errors.Join(err, kernel.Release())
}
