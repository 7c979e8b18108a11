package autotune

import (
	"errors"
	"slices"
	"strings"

	"github.com/gemmtune/gemmtune/internal/candidates/catalog"
	"github.com/gemmtune/gemmtune/internal/cublaslt"
	"github.com/gemmtune/gemmtune/internal/resolver"
	"github.com/gemmtune/gemmtune/internal/tuner"
)

// Errors of this package. Its functions also return those of packages gemm, device, cuda and cache.
var (
	// ErrInvalidOptions is returned by [Open] for options that make no sense.
	ErrInvalidOptions = errors.New("invalid options")
	// ErrNoCuBLASLt is returned by [Open] if that library is required but missing, or is not where the options say.
	ErrNoCuBLASLt = cublaslt.ErrNotFound
	// ErrNoCandidate is returned for a shape whose every candidate was excluded, failed or was wrong.
	ErrNoCandidate = resolver.ErrNoCandidate
	// ErrMiss is returned under the policy [Fail], for a shape that no decision serves.
	ErrMiss = resolver.ErrMiss
	// ErrNotInvariant is returned under [Options.BatchInvariant], if no kernel that gives a shape's bits can take the
	// shape or the operands.
	ErrNotInvariant = catalog.ErrNotInvariant
	// ErrNoisy is returned by [Plan.Unsettled] if other work on the device disturbed the race.
	ErrNoisy = tuner.ErrNoisy
	// ErrBudget is returned by [Plan.Unsettled] if the budget ended before anything was timed.
	ErrBudget = tuner.ErrBudget
)

// uniqueLines wraps a joined error, and leaves repeated lines out of its message.
type uniqueLines struct{ error }

func (u uniqueLines) Unwrap() error { return u.error }

func (u uniqueLines) Error() string {
	var lines []string
	for line := range strings.SplitSeq(u.error.Error(), "\n") {
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}
