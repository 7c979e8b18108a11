package preload

import (
	"fmt"

	"github.com/gemmtune/gemmtune/internal/journal"
)

// PassOn returns a route that passes calls on to cuBLAS, and counts them under a reason. The call is zero if the shim
// has not read it.
func (r *Router) PassOn(call Call, reason string) Route {
	route := r.routeOf(PassOn, r.notePassedOn(call.describe(r.settings.tf32Override), reason))
	route.WantsCall = r.settings.invariant && call == Call{}
	return route
}

// decline counts one call of a route that was to be served, and that must be passed on after all.
func (r *Router) decline(route *Route, reason string) Outcome {
	shape := ""
	if r.settings.invariant {
		shape = route.call.shape.String()
	}
	if counter := r.counter(r.notePassedOn(shape, reason)); counter != nil {
		counter.Add(1)
	}
	return Declined
}

// notePassedOn returns the journal's entry for calls that are passed on. Under batch invariance the entry has their
// shape, and the first call for each reason gets a warning.
func (r *Router) notePassedOn(shape, reason string) journal.Entry {
	if !r.settings.invariant {
		return journal.Entry{Reason: reason}
	}
	if _, hasWarned := r.warnedReasons.LoadOrStore(reason, nil); !hasWarned {
		what := "a GEMM"
		if shape != "" {
			what = "the GEMM " + shape
		}
		r.warn(fmt.Errorf("NOT BATCH-INVARIANT: %s goes to cuBLAS, so its results may depend on the batch: %s", what, reason))
	}
	return journal.Entry{Reason: reason, BatchInvariant: true, Shape: shape}
}

// describe returns the call's shape, or else its row-major MxNxK, or "" if it has no sizes.
func (c Call) describe(tf32Override string) string {
	if c.D == (Matrix{}) {
		return ""
	}
	if translated, err := c.translate(tf32Override); err == nil {
		return translated.shape.String()
	}
	m, n, k := c.D.Cols, c.D.Rows, c.A.Cols
	if c.D.Order == orderRow {
		m, n = n, m
	}
	if c.TransA != opNone {
		k = c.A.Rows
	}
	return fmt.Sprintf("%dx%dx%d", m, n, k)
}
