package model

import (
	"fmt"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// Widen returns the shapes that a program would run for other numbers of tokens, given those that it was seen to run.
// They have a count of 0, so they add nothing to totals. Their shapes are distinct, but may be among those seen.
func Widen(seen []workload.Item, tokens []TokenRange) ([]workload.Item, error) {
	rowsPerToken := guessExpertsPerToken(seen)

	var set workload.Set
	widened := map[gemm.Shape]bool{}
	for _, item := range seen {
		layer, isLayer := withTokens(item.Shape, 1)
		if !isLayer || widened[layer] {
			continue
		}
		widened[layer] = true

		counts := tokenCounts(tokens)
		if layer.Groups > 0 {
			counts = rowCounts(tokens, rowsPerToken)
		}
		for _, rows := range counts {
			shape, _ := withTokens(layer, rows)
			if err := set.Add(workload.Item{Name: item.Name, Shape: shape}); err != nil {
				return nil, fmt.Errorf("--tokens: %w", err)
			}
		}
	}
	return set.Items(), nil
}

// withTokens returns a linear layer's GEMM for another number of rows. They are A's stored rows: K in a weight
// gradient, and otherwise M. It returns false for a batch, as attention runs, and for the layout tt.
func withTokens(s gemm.Shape, rows int) (gemm.Shape, bool) {
	if s.Batch > 1 || s.TransA && s.TransB || s.Empty() {
		return s, false
	}

	// The strides of the operands that hold the tokens no longer fit. Those of the groups' matrices still do.
	s.StrideA = 0
	if s.TransA {
		s.K, s.StrideB = rows, 0
	} else {
		s.M, s.StrideC = rows, 0
	}
	return s, true
}

// guessExpertsPerToken returns how many rows of a grouped GEMM each token gives. That is the ratio of the most rows
// of a grouped GEMM to the most rows of a dense one, or 1 if the ratio is not a whole number.
func guessExpertsPerToken(seen []workload.Item) int {
	var tokens, routedRows int
	for _, item := range seen {
		s := item.Shape
		if _, isLayer := withTokens(s, 1); !isLayer {
			continue
		}
		if s.Groups > 0 {
			routedRows = max(routedRows, s.A().Rows)
		} else {
			tokens = max(tokens, s.A().Rows)
		}
	}
	if tokens == 0 || routedRows == 0 || routedRows%tokens != 0 {
		return 1
	}
	return routedRows / tokens
}
