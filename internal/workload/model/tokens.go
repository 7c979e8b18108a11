package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// maxFigure bounds a model's sizes and its tokens, so that no product of two overflows.
const maxFigure = 1 << 24

// Span is the numbers of tokens from First to Last.
type Span struct{ First, Last int }

// ParseTokens reads numbers and ranges, such as "1,8,64..4096".
func ParseTokens(list string) (spans []Span, err error) {
	for part := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(part, "..")
		if !isRange {
			to = from
		}
		first, _ := strconv.Atoi(strings.TrimSpace(from))
		last, _ := strconv.Atoi(strings.TrimSpace(to))
		if first < 1 || last < first || last > maxFigure {
			return nil, fmt.Errorf("%.40q is neither a number from 1 to %d, nor a rising range such as 64..4096", part, maxFigure)
		}
		spans = append(spans, Span{first, last})
	}
	return spans, nil
}

// sizes returns, in order, each lone number and the end of each bucket that a range touches,
// whose decision serves the rest of that bucket.
func sizes(spans []Span) (all []int) {
	for _, s := range spans {
		if s.First == s.Last {
			all = append(all, s.First)
			continue
		}
		for size := s.First; size <= s.Last; size = gemm.Bucket(size) + 1 {
			all = append(all, gemm.Bucket(size))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// reach returns the ranges among some spans, each from 1.
func reach(spans []Span) (ranges []Span) {
	for _, s := range spans {
		if s.First < s.Last {
			ranges = append(ranges, Span{1, s.Last})
		}
	}
	return ranges
}
