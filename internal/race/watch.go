package race

import (
	"context"

	"github.com/gemmtune/gemmtune/cache"
)

// Watch is how a supervisor in another process outlives a candidate that faults or hangs.
type Watch struct {
	// Turn, if not nil, is told a candidate's full name before it is checked or sampled, and "" when the race is over.
	// The device is idle at each call, so whatever happens next is that candidate's doing.
	Turn func(name string)
	// Fatal holds, by full name, why each of some candidates must not run.
	Fatal map[string]string
}

type watchKey struct{}

// WithWatch returns a context whose races are watched.
func WithWatch(ctx context.Context, w Watch) context.Context {
	return context.WithValue(ctx, watchKey{}, w)
}

// WatchOf returns a context's watch, or the zero one.
func WatchOf(ctx context.Context) Watch {
	w, _ := ctx.Value(watchKey{}).(Watch)
	return w
}

func (w Watch) turn(name string) {
	if w.Turn != nil {
		w.Turn(name)
	}
}

// Abandon is [Abandon] with the fatal entrants excluded.
func (w Watch) Abandon(entrants []Entrant) Result { return Result{Ranking: rank(w.lineUp(entrants))} }

func (w Watch) lineUp(entrants []Entrant) (runners []*runner) {
	for _, e := range entrants {
		runners = append(runners, w.newRunner(e, 1))
	}
	return runners
}

// newRunner returns an entrant's runner, which is excluded if it is fatal.
func (w Watch) newRunner(e Entrant, launches int) *runner {
	if reason, fatal := w.Fatal[e.FullName()]; fatal {
		e.Outcome, e.Reason, e.Fatal = cache.Excluded, reason, true
	}
	return &runner{Entrant: e, launches: launches}
}
