// Package cache is what a database holds: the decision of each race, and the errors of a bad file.
// An engine returns them, and the command tune exports, merges and prunes the files.
package cache

import (
	"maps"
	"slices"
	"time"

	"github.com/gemmtune/gemmtune/gemm"
)

// Key says what a decision is for.
type Key struct {
	// Device is the model of the device, never its ordinal.
	Device string     `json:"device"`
	Shape  gemm.Shape `json:"shape"`
	// Variant is empty for an ordinary race. It sets apart one that was timed another way, or under a
	// cap on workspace, so that programs which share a database keep their decisions.
	Variant string `json:"variant,omitempty"`
}

// Decision is the record of one race.
type Decision struct {
	Key
	// Entrants are all the candidates: the winner, the other timed ones by rank, and then the rest.
	Entrants []Entrant `json:"entrants"`
	// Families holds the version of each family that was asked for candidates.
	Families map[string]string `json:"families"`
	Method   Method            `json:"method"`
	// Date is when the race ended, and Seconds how long it took.
	Date    time.Time `json:"date"`
	Seconds float64   `json:"seconds"`
}

// Method is how a race was run.
type Method struct {
	Effort     string `json:"effort"`
	WarmCache  bool   `json:"warm_cache,omitempty"`
	BackToBack bool   `json:"back_to_back,omitempty"`
	// CutShortAt is the budget that ended the race early, or zero if the race finished.
	CutShortAt time.Duration `json:"cut_short_at_ns,omitempty"`
}

// Entrant is one candidate, and how it fared.
type Entrant struct {
	Family string `json:"family"`
	Name   string `json:"name,omitempty"`
	Params string `json:"params,omitempty"`
	// Default marks the candidate that would run without tuning.
	Default bool    `json:"default,omitempty"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"`
	// Fatal marks an excluded candidate that faulted or hung the device. Only a forced race runs this version of it again.
	Fatal bool `json:"fatal,omitempty"`
	// Micros is the median of that many Samples, and Spread their interquartile range, both in
	// microseconds a launch. Only a candidate that passed its check has any.
	Micros  float64 `json:"us,omitempty"`
	Spread  float64 `json:"spread_us,omitempty"`
	Samples int     `json:"samples,omitempty"`
}

// Outcome is how far an entrant got.
type Outcome string

// The outcomes. Later releases may add more.
const (
	Finalist    Outcome = "finalist"    // checked, and timed in the final
	Screened    Outcome = "screened"    // checked and timed, but not in the final
	Hopeless    Outcome = "hopeless"    // not run: even its lower bound was too slow
	Wrong       Outcome = "wrong"       // failed its check
	Failed      Outcome = "failed"      // could not be built or launched
	Unsupported Outcome = "unsupported" // does not apply to the shape or the device
	Excluded    Outcome = "excluded"    // matched a pattern of the user's, or is fatal
	Unreached   Outcome = "unreached"   // the race ended before its turn
)

// FullName returns "family/name", or the family alone if it has one nameless candidate.
func (e Entrant) FullName() string {
	if e.Name == "" {
		return e.Family
	}
	return e.Family + "/" + e.Name
}

// Timed reports whether the entrant passed its check and has a time.
func (e Entrant) Timed() bool { return e.Samples > 0 }

// Winner returns the first entrant, or the zero Entrant if there are none.
func (d Decision) Winner() Entrant {
	if len(d.Entrants) == 0 {
		return Entrant{}
	}
	return d.Entrants[0]
}

// Default returns the entrant that would run without tuning, or the zero Entrant.
func (d Decision) Default() Entrant {
	for _, e := range d.Entrants {
		if e.Default {
			return e
		}
	}
	return Entrant{}
}

// Clone returns a copy that shares no memory with d.
func (d Decision) Clone() Decision {
	d.Entrants, d.Families = slices.Clone(d.Entrants), maps.Clone(d.Families)
	return d
}
