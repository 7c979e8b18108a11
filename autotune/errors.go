package autotune

import (
	"errors"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/cublaslt"
)

// Errors of this package. Those of packages gemm, device, cuda and cache pass through it.
var (
	// ErrInvalidOptions is returned by [Open] for options that make no sense.
	ErrInvalidOptions = errors.New("invalid options")
	// ErrNoCuBLASLt is returned by [Open] if that library is required, or is not where it was said to be.
	ErrNoCuBLASLt = cublaslt.ErrNotFound
	// ErrNoCandidate is returned for a shape whose every candidate was excluded, failed or was wrong.
	ErrNoCandidate = errors.New("no candidate can run the shape")
	// ErrMiss is returned under the policy [Fail], for a shape that no decision serves.
	ErrMiss = errors.New("the shape has not been tuned")
	// ErrNoisy is a reason that [Plan.Unsettled] gives: other work disturbed the race.
	ErrNoisy = errors.New("the device was too busy to time")
	// ErrBudget is a reason that [Plan.Unsettled] gives: the budget ended before anything was timed.
	ErrBudget = errors.New("the time budget ran out")
)

// terse is a joined error that says each of its lines once.
type terse struct{ error }

func (t terse) Unwrap() error { return t.error }

func (t terse) Error() string {
	var lines []string
	for line := range strings.SplitSeq(t.error.Error(), "\n") {
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}
