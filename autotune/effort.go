package autotune

import (
	"fmt"
	"time"

	"github.com/gemmtune/gemmtune/internal/race"
)

// Effort is how carefully a race measures. A decision serves an engine of the same effort or a lower one.
type Effort int

// The efforts, in increasing order.
const (
	Quick Effort = iota - 1
	Normal
	Exhaustive
)

var efforts = map[Effort]struct {
	name  string
	rules race.Rules
}{
	Quick: {"quick", race.Rules{
		MaxPerFamily: 4, SampleTime: 200 * time.Microsecond,
		MaxFinalists: 2, MaxRounds: 5, FinalTime: 50 * time.Millisecond,
	}},
	Normal: {"normal", race.Rules{
		SampleTime: 500 * time.Microsecond, MaxNeighbours: 36, SearchTime: 300 * time.Millisecond,
		MaxFinalists: 5, MaxRounds: 15, FinalTime: 500 * time.Millisecond,
	}},
	Exhaustive: {"exhaustive", race.Rules{
		SampleTime: 2 * time.Millisecond, MaxNeighbours: 256, SearchTime: 5 * time.Second,
		MaxFinalists: 12, MaxRounds: 45, FinalTime: 5 * time.Second,
	}},
}

// String returns "quick", "normal" or "exhaustive".
func (e Effort) String() string {
	if effort, known := efforts[e]; known {
		return effort.name
	}
	return fmt.Sprintf("Effort(%d)", int(e))
}

// ParseEffort is the inverse of [Effort.String].
func ParseEffort(name string) (Effort, error) {
	for e, effort := range efforts {
		if effort.name == name {
			return e, nil
		}
	}
	return 0, invalidOptions("the effort %q is none of quick, normal and exhaustive", name)
}
