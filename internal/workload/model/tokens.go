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

// tokenCounts returns the token counts to tune for, sorted and without repeats.
func tokenCounts(ranges []TokenRange) []int { return rowCounts(ranges, 1) }

// rowCounts returns the rows to tune for if each token gives some rows. A single count stands for itself. A range
// gives the largest size of each [gemm.Bucket] that it reaches, because the other sizes in a bucket can borrow the
// decision for that size.
func rowCounts(ranges []TokenRange, rowsPerToken int) []int {
	var counts []int
	for _, r := range ranges {
		if r.First == r.Last {
			counts = append(counts, r.First*rowsPerToken)
		} else {
			counts = append(counts, bucketsOf(r, rowsPerToken)...)
		}
	}
	return sortedSet(counts)
}

// bucketsOf returns the end of each bucket that holds the rows of some number of tokens in a range.
func bucketsOf(r TokenRange, rowsPerToken int) (ends []int) {
	for tokens := r.First; tokens <= r.Last; {
		end := gemm.Bucket(tokens * rowsPerToken)
		ends = append(ends, end)
		tokens = end/rowsPerToken + 1
	}
	return ends
}

func sortedSet(numbers []int) []int {
	slices.Sort(numbers)
	return slices.Compact(numbers)
}
