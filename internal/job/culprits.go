package job

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
)

// repeatOffence is on how many shapes a candidate must end a worker to be kept from all others.
// One may have met a limit that no other shape nears.
const repeatOffence = 2

// culprits holds how each candidate that ended a worker did so, for each shape.
type culprits map[string]map[gemm.Shape]string

func (c culprits) add(candidate string, shape gemm.Shape, how string) {
	if c[candidate] == nil {
		c[candidate] = map[gemm.Shape]string{}
	}
	c[candidate][shape] = how
}

// barredFrom returns the candidates that must not run a shape, with the reasons.
func (c culprits) barredFrom(shape gemm.Shape) map[string]string {
	barred := map[string]string{}
	for candidate, offences := range c {
		if how, here := offences[shape]; here {
			barred[candidate] = "it " + how
		} else if len(offences) >= repeatOffence {
			barred[candidate] = fmt.Sprintf("it faulted or hung on %d other shapes", len(offences))
		}
	}
	return barred
}
