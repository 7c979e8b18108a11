package race

import (
	"context"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/cache"
)

const (
	// climbWindow is how many times slower than the leader a family's best may be, and be searched from.
	climbWindow = 1.15
	// searchWindow is how many times slower than its family's best a neighbour may be, and stay in the race.
	searchWindow = 1.05
	// overlapWindow is how many times slower than the leader a kernel may be, and try an overlapped launch.
	overlapWindow = 1.02
)

// search climbs from the best runner of each family that is near the leader, through its neighbours,
// until none is better or the time is up.
func (r *race) search(ctx context.Context) error {
	tried := map[string]bool{}
	for _, runner := range r.runners {
		tried[runner.FullName()] = true
	}
	for next, start := r.frontier(), time.Now(); len(next) > 0; next = r.frontier() {
		for _, neighbour := range next {
			switch {
			case time.Since(start) > r.rules.Search:
				return nil
			case ctx.Err() != nil:
				return context.Cause(ctx)
			case tried[neighbour.FullName()]:
				continue
			}
			tried[neighbour.FullName()] = true
			if err := r.try(ctx, neighbour); err != nil {
				return err
			}
		}
	}
	return nil
}

// overlap tries the overlapped launches of the champions that tie with the leader. They come last
// because a graph hides the same gap between kernels: there, the winner is only as fast as its plain launch.
func (r *race) overlap(ctx context.Context) error {
	champions := r.champions()
	for _, c := range champions {
		if !c.within(overlapWindow, champions[0]) {
			break
		}
		for _, candidate := range c.kernel.Overlapped {
			twin := r.supervision.newRunner(c.Sibling(candidate), c.launches)
			if slices.ContainsFunc(r.runners, func(other *runner) bool { return other.FullName() == twin.FullName() }) {
				continue
			}
			if err := r.try(ctx, twin); err != nil {
				return err
			}
		}
	}
	return nil
}

// champions returns the fastest runner of each family, the leader first.
func (r *race) champions() (all []*runner) {
	for _, contender := range byTime(r.runners) {
		if !slices.ContainsFunc(all, func(other *runner) bool { return other.Family == contender.Family }) {
			all = append(all, contender)
		}
	}
	return all
}

// frontier returns the neighbours of the champions that have not had theirs tried. The families take
// turns, so that one with hundreds does not use up the time.
func (r *race) frontier() []*runner {
	var all []*runner
	champions, place := r.champions(), map[*runner]int{}
	for _, c := range champions {
		if r.rules.Breadth == 0 || c.Searched || c.kernel.Neighbours == nil || !c.within(climbWindow, champions[0]) {
			continue
		}
		c.Searched = true
		for i, candidate := range c.kernel.Neighbours(r.rules.Breadth) {
			neighbour := r.supervision.newRunner(c.Sibling(candidate), c.launches)
			all, place[neighbour] = append(all, neighbour), i
		}
	}
	slices.SortStableFunc(all, func(a, b *runner) int { return place[a] - place[b] })
	return all
}

func (r *runner) within(factor float64, other *runner) bool {
	return float64(r.samples.median()) <= factor*float64(other.samples.median())
}

// try screens a neighbour. Only one that is promising, wrong or excluded stays on the record.
func (r *race) try(ctx context.Context, neighbour *runner) error {
	r.runners = append(r.runners, neighbour)
	if neighbour.Outcome != "" {
		return nil
	}
	champions := r.champions()
	champion := champions[slices.IndexFunc(champions, func(c *runner) bool { return c.Family == neighbour.Family })]
	err := r.check(ctx, neighbour)
	for err == nil && (len(neighbour.samples) == 0 || len(neighbour.samples) < screenSamples && neighbour.within(searchWindow, champion)) {
		if err = r.sample(ctx, neighbour, &neighbour.samples); err == nil {
			neighbour.Outcome = cache.Screened
		}
	}
	if err = r.settle(neighbour, err); err != nil || neighbour.Outcome == cache.Wrong || len(neighbour.samples) == screenSamples {
		return err
	}
	r.runners = r.runners[:len(r.runners)-1]
	return neighbour.kernel.Release()
}
