package input

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/internal/blas"
	"github.com/gemmtune/gemmtune/internal/workload/model"
)

// skipReason is an error that skips one GEMM of a program's log, and lets the rest be read.
type skipReason = blas.Unsupported

// These reasons add to those of package blas.
const (
	errDamaged     skipReason = "the line is cut short or garbled"
	errOperator    skipReason = "the operator is unknown"
	errParameters  skipReason = "the operator's parameters are cut short, or in an unknown form"
	errWildcard    skipReason = "a size is a wildcard"
	errUnrunnable  skipReason = "gemmtune cannot run these types together, or these sizes"
	errOutputScale skipReason = "a scale or an amax of the output is not supported"
)

var errFNUZ = skipReason(model.ErrFNUZ.Error())

// skipCount counts the GEMMs that were skipped for one reason.
type skipCount struct {
	reason    skipReason
	count     int
	firstLine int
}

// skipCounts holds a count for each reason, in the order in which the reasons first occurred.
type skipCounts []skipCount

// countOrReturn counts err and returns nil if err is a skipReason. It returns any other error, or nil, unchanged.
func (s *skipCounts) countOrReturn(lineNumber int, err error) error {
	reason, ok := errors.AsType[skipReason](err)
	if !ok {
		return err
	}

	for i, c := range *s {
		if c.reason == reason {
			(*s)[i].count++
			return nil
		}
	}
	*s = append(*s, skipCount{reason: reason, count: 1, firstLine: lineNumber})
	return nil
}

// notes returns a message for the user about each reason.
func (s skipCounts) notes() []string {
	var notes []string
	for _, c := range s {
		notes = append(notes, fmt.Sprintf("skipped %d of its GEMMs, the first on line %d: %v", c.count, c.firstLine, c.reason))
	}
	return notes
}
