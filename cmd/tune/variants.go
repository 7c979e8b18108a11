package main

import (
	"os"
	"strings"

	"github.com/gemmtune/gemmtune/internal/lookup"
	"github.com/gemmtune/gemmtune/internal/preload"
)

// invariantVariant is the last part of the name of every batch-invariant variant.
const invariantVariant = "batch-invariant"

func isInvariant(variant string) bool { return strings.HasSuffix(variant, invariantVariant) }

// selectVariants returns the variants that --variant and --batch-invariant select, for a command that opens no engine.
// If they select none, it returns only "". $GEMMTUNE_BATCH_INVARIANT counts only if no variant is named.
func selectVariants(named []string, invariant bool) ([]string, error) {
	if len(named) == 0 {
		byDefault, err := preload.BatchInvariant(os.Getenv)
		if err != nil {
			return nil, usageError{err}
		}
		named, invariant = []string{""}, invariant || byDefault
	}
	if !invariant {
		return named, nil
	}

	var variants []string
	for _, variant := range named {
		switch {
		case variant == "" || variant == lookup.Ordinary:
			variant = invariantVariant
		case !isInvariant(variant):
			variant += "/" + invariantVariant
		}
		variants = append(variants, variant)
	}
	return variants, nil
}
