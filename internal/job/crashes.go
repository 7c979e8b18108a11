package job

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
)

// crashedShapesToExclude is the number of shapes on which a candidate must crash a worker before the job
// excludes that candidate from every shape. A single crash may come from a limit that no other shape reaches.
const crashedShapesToExclude = 2

// crashError reports that a worker died, hung or lost its device without being asked to stop.
type crashError struct {
	// candidate is the full name of the candidate that was running, or "" if no candidate is to blame.
	candidate string
	// cause is a verb phrase, such as "hung for 2m0s". It becomes part of the reason in a stored decision.
	cause string
}

func (c *crashError) Error() string { return c.cause }

// crashHistory records the cause of each crash, by the candidate's full name and then by shape.
type crashHistory map[string]map[gemm.Shape]string

func (h crashHistory) add(candidate string, shape gemm.Shape, cause string) {
	if h[candidate] == nil {
		h[candidate] = map[gemm.Shape]string{}
	}
	h[candidate][shape] = cause
}

// exclusions returns the candidates that must not run a shape, each with the reason to store in its decision.
func (h crashHistory) exclusions(shape gemm.Shape) map[string]string {
	reasons := map[string]string{}
	for candidate, causes := range h {
		if cause, crashedOnShape := causes[shape]; crashedOnShape {
			reasons[candidate] = "it " + cause
		} else if len(causes) >= crashedShapesToExclude {
			reasons[candidate] = fmt.Sprintf("it faulted or hung on %d other shapes", len(causes))
		}
	}
	return reasons
}
