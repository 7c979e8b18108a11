package journal

import (
	"cmp"
	"slices"
)

// Summary says what became of a program's calls. It is the JSON of 'tune exec --report'.
type Summary struct {
	Served   int `json:"served"`
	PassedOn int `json:"passed_on"`
	Refused  int `json:"refused"`
	// SavedMicros is the estimated GPU time saved. A call that was captured in a graph counts once.
	SavedMicros float64 `json:"saved_us"`
	// Reasons divides up the calls that were passed on. The commonest reason is first.
	Reasons []ReasonCount `json:"reasons"`
}

// ReasonCount is the number of calls that were passed on for one reason.
type ReasonCount struct {
	Reason string `json:"reason"`
	Calls  int    `json:"calls"`
}

// Summary adds up the counts.
func (c Counts) Summary() Summary {
	s := Summary{Reasons: []ReasonCount{}}
	callsByReason := map[string]int{}
	for entry, calls := range c {
		switch {
		case entry.Refused:
			s.Refused += calls
		case entry.Reason == "":
			s.Served += calls
			s.SavedMicros += entry.SavedMicros * float64(calls)
		default:
			s.PassedOn += calls
			callsByReason[entry.Reason] += calls
		}
	}

	for reason, calls := range callsByReason {
		s.Reasons = append(s.Reasons, ReasonCount{reason, calls})
	}
	slices.SortFunc(s.Reasons, func(a, b ReasonCount) int { return cmp.Or(b.Calls-a.Calls, cmp.Compare(a.Reason, b.Reason)) })
	return s
}
