package race

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

// minRounds is the fewest rounds of a final, however long its launches.
const minRounds = 5

// final times the finalists afresh. It is held again if one of them fails, whose place another may
// deserve, and once if it is noisy, as the noise may have passed.
func (r *race) final(ctx context.Context) error {
	for retried := r.crowded != nil; ; {
		finalists := chooseFinalists(r.runners, r.rules.Finalists)
		if len(finalists) == 0 {
			return nil
		}
		if err := r.interleave(ctx, finalists); err != nil {
			return err
		}
		if len(byTime(finalists)) < len(finalists) {
			continue
		}
		if err := r.judge(finalists); err != nil || r.noise == nil || retried {
			return err
		}
		retried = true
	}
}

// judge records whether the finalists' times can be trusted.
func (r *race) judge(finalists []*runner) error {
	busy, err := r.look()
	r.noise = cmp.Or(busy, noise(finalists, r.rules.NoiseLimit))
	return err
}

func (r *race) interleave(ctx context.Context, finalists []*runner) error {
	var round time.Duration
	for _, runner := range finalists {
		round += runner.samples.median() * time.Duration(runner.launches)
	}
	fresh := make([]samples, len(finalists))
	defer r.promote(finalists, fresh)
	for n := range min(r.rules.Rounds, max(minRounds, int(r.rules.Final/round))) {
		for turn := range finalists {
			i := order(n, turn, len(finalists))
			if len(finalists[i].samples) == 0 {
				continue // retired
			}
			if err := r.settle(finalists[i], r.sample(ctx, finalists[i], &fresh[i])); err != nil {
				return err
			}
		}
	}
	return nil
}

// promote gives the finalists their fresh samples. A final that was cut short counts only if it says
// more than the screening did, and only in its whole rounds.
func (r *race) promote(finalists []*runner, fresh []samples) {
	var standing []*runner
	var rounds [][]time.Duration
	for i, runner := range finalists {
		if len(runner.samples) == 0 {
			continue // retired
		} else if len(fresh[i]) < screenSamples {
			return
		}
		standing, rounds = append(standing, runner), append(rounds, fresh[i])
	}
	steadied := Steady(rounds)
	for _, runner := range r.runners {
		if i := slices.Index(standing, runner); i >= 0 {
			runner.Outcome, runner.samples, runner.scatter = cache.Finalist, steadied[i], samples(rounds[i]).spread()
		} else if runner.Outcome == cache.Finalist {
			runner.Outcome = cache.Screened
		}
	}
}

// order returns who takes a turn of a round. Rounds rotate, and every other one runs backwards, so
// that no finalist always inherits the heat of the same rival.
func order(round, turn, finalists int) int {
	if round%2 == 1 {
		turn = finalists - 1 - turn
	}
	return (round/2 + turn) % finalists
}
