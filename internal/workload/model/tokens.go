package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gemmtune/gemmtune/gemm"
)

// maxSize bounds a model's sizes and its number of tokens, so that multiplying two of them cannot overflow.
const maxSize = 1 << 24

// TokenRange is a range of token counts, from First to Last inclusive. For a single count, the two are equal.
type TokenRange struct{ First, Last int }

// ParseTokens parses a comma-separated list of token counts and ranges, such as "1,8,64..4096".
func ParseTokens(list string) ([]TokenRange, error) {
	var ranges []TokenRange
	for part := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(part, "..")
		if !isRange {
			to = from
		}

		// On an error Atoi returns zero or an extreme value, which the check below refuses.
		first, _ := strconv.Atoi(strings.TrimSpace(from))
		last, _ := strconv.Atoi(strings.TrimSpace(to))
		if first < 1 || last < first || last > maxSize {
			return nil, fmt.Errorf("%.40q is neither a number from 1 to %d, nor a rising range such as 64..4096", part, maxSize)
		}
		ranges = append(ranges, TokenRange{First: first, Last: last})
	}
	return ranges, nil
}

// tokenCounts returns the token counts to tune for, sorted and without repeats. A single count stands for itself.
// A range gives the largest size of each [gemm.Bucket] that it touches, because the other sizes in a bucket can
// borrow the decision for that size.
func tokenCounts(ranges []TokenRange) []int {
	var counts []int
	for _, r := range ranges {
		if r.First == r.Last {
			counts = append(counts, r.First)
			continue
		}
		for size := r.First; size <= r.Last; size = gemm.Bucket(size) + 1 {
			counts = append(counts, gemm.Bucket(size))
		}
	}
	slices.Sort(counts)
	return slices.Compact(counts)
}

// rangesFromOne returns each range of more than one count, extended down to 1. It drops the single counts.
func rangesFromOne(ranges []TokenRange) []TokenRange {
	var extended []TokenRange
	for _, r := range ranges {
		if r.First < r.Last {
			extended = append(extended, TokenRange{First: 1, Last: r.Last})
		}
	}
	return extended
}
