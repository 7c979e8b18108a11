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
	// BatchInvariant says that some calls were made under batch invariance, for which no saving is estimated.
	BatchInvariant bool `json:"batch_invariant,omitzero"`
	// NotInvariant lists those of them that were passed on, and so may depend on the batch. The commonest is first.
	NotInvariant []ShapeCount `json:"not_invariant,omitzero"`
}

// ShapeCount is the number of calls of one shape that were passed on for one reason.
type ShapeCount struct {
	Reason string `json:"reason"`
	// Shape is as in [Entry].
	Shape string `json:"shape,omitzero"`
	Calls int    `json:"calls"`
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
		s.BatchInvariant = s.BatchInvariant || entry.BatchInvariant
		switch {
		case entry.Refused:
			s.Refused += calls
		case entry.Reason == "":
			s.Served += calls
			s.SavedMicros += entry.SavedMicros * float64(calls)
		default:
			s.PassedOn += calls
			callsByReason[entry.Reason] += calls
			if entry.BatchInvariant {
				s.NotInvariant = append(s.NotInvariant, ShapeCount{entry.Reason, entry.Shape, calls})
			}
		}
	}

	for reason, calls := range callsByReason {
		s.Reasons = append(s.Reasons, ReasonCount{reason, calls})
	}
	slices.SortFunc(s.Reasons, func(a, b ReasonCount) int { return cmp.Or(b.Calls-a.Calls, cmp.Compare(a.Reason, b.Reason)) })
	slices.SortFunc(s.NotInvariant, func(a, b ShapeCount) int {
		return cmp.Or(b.Calls-a.Calls, cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Shape, b.Shape))
	})
	return s
}
