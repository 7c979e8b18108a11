package race

import "github.com/gemmtune/gemmtune/cache"

// Supervision lets a supervisor in another process learn which candidate faulted or hung the device, and keep
// that candidate out of the next race. The zero value supervises nothing.
type Supervision struct {
	// Running, if not nil, is given a candidate's full name before each check or sample of it, and "" when the
	// race is over. The device is idle at each call, so whatever happens next is that candidate's doing.
	Running func(candidate string)
	// Fatal holds the full names of the candidates that must not run, each with its reason.
	Fatal map[string]string
}

func (s Supervision) announce(candidate string) {
	if s.Running != nil {
		s.Running(candidate)
	}
}

func (s Supervision) newRunners(entrants []Entrant) (runners []*runner) {
	for _, e := range entrants {
		runners = append(runners, s.newRunner(e, 1))
	}
	return runners
}

// newRunner returns an entrant's runner, which is excluded if it is fatal.
func (s Supervision) newRunner(e Entrant, launches int) *runner {
	if reason, fatal := s.Fatal[e.FullName()]; fatal {
		e.Outcome, e.Reason, e.Fatal = cache.Excluded, reason, true
	}
	return &runner{Entrant: e, launches: launches}
}
