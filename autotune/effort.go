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
		Field: 4, Finalists: 2, Rounds: 5, Final: 50 * time.Millisecond, Sample: 200 * time.Microsecond,
	}},
	Normal: {"normal", race.Rules{
		Finalists: 5, Rounds: 15, Final: 500 * time.Millisecond, Sample: 500 * time.Microsecond, Breadth: 36, Search: 300 * time.Millisecond,
	}},
	Exhaustive: {"exhaustive", race.Rules{
		Finalists: 12, Rounds: 45, Final: 5 * time.Second, Sample: 2 * time.Millisecond, Breadth: 256, Search: 5 * time.Second,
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
