package bench

import (
	"math"
	"time"
)

// Result holds the median times of one shape, or of one replayed workload.
type Result struct {
	// Plan is the time of the engine's plan.
	Plan time.Duration
	// Default is the time of the baseline's first choice.
	Default time.Duration
	// DefaultAgain is a second measurement of Default. The difference between the two shows the noise.
	DefaultAgain time.Duration
	// HeuristicBest is the time of the fastest algorithm that cuBLASLt's heuristic lists.
	HeuristicBest time.Duration
	// Floor is the roofline bound: the time to move the operands or the time to multiply them, whichever is
	// longer, at the best rates measured on the device.
	Floor time.Duration
	// DefaultInexact, if not nil, says how the baseline's first choice fails the check that the plan must pass.
	DefaultInexact error
	// Baseline says what the baseline ran, if not the plan's own shape.
	Baseline BaselineNotes
}

// BaselineNotes says how the baseline fared with a shape that cuBLASLt does not take as it is.
type BaselineNotes struct {
	// Padding, if not empty, says how the shape or its scales were changed for the baseline.
	Padding string
	// Missing, if not nil, says why the baseline has no kernel. Its times, the speed-ups and the noise are then zero,
	// unless OwnDefault is set.
	Missing error
	// OwnDefault, if not empty, names the engine's own default kernel, which was timed in place of the missing
	// baseline's first choice. A speed-up over it says nothing about any other library. There is no HeuristicBest.
	OwnDefault string
}

// SpeedUp returns how many times as fast the plan is as the baseline's first choice.
func (r Result) SpeedUp() float64 { return float64(r.Default) / float64(r.Plan) }

// SpeedUpOverBest returns how many times as fast the plan is as the fastest algorithm that the heuristic lists.
func (r Result) SpeedUpOverBest() float64 { return float64(r.HeuristicBest) / float64(r.Plan) }

// ShareOfFloor returns the roofline bound divided by the plan's time. It is 1 for a plan that reaches the bound.
func (r Result) ShareOfFloor() float64 { return float64(r.Floor) / float64(r.Plan) }

// Noise returns the relative difference between the two measurements of the baseline's first choice.
func (r Result) Noise() float64 {
	if r.Default == 0 {
		return 0
	}
	return math.Abs(float64(r.DefaultAgain)/float64(r.Default) - 1)
}

// GeometricMean returns the geometric mean of a metric, such as [Result.SpeedUp], over the results.
func GeometricMean(results []Result, metric func(Result) float64) float64 {
	sum := 0.0
	for _, r := range results {
		sum += math.Log(metric(r))
	}
	return math.Exp(sum / float64(len(results)))
}
