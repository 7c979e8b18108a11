package autotune

import (
	"context"
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
)

// Verdict is the result of checking one candidate.
type Verdict struct {
	Candidate string // its full name
	Err       error  // nil if its results are right
}

// Check compares every candidate that applies to a shape with the reference, however slow the candidate is.
// That includes their PDL launches, and a few of the configurations that a race's search would try.
// It times nothing and stores nothing. With an error, it returns the verdicts that it reached before.
func (e *Engine) Check(ctx context.Context, shape gemm.Shape) (verdicts []Verdict, err error) {
	if err := shape.Validate(); err != nil || shape.Empty() {
		return nil, err
	}
	shape = shape.Canonical()
	err = e.whileOpen(ctx, func(ctx context.Context) error {
		return e.tuner.CheckAll(ctx, shape, func(candidate string, checkErr error) {
			verdicts = append(verdicts, Verdict{candidate, checkErr})
		})
	})
	if err != nil {
		return verdicts, fmt.Errorf("checking %v: %w", shape, err)
	}
	return verdicts, nil
}
