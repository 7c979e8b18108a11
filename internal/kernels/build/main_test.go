package main

import (
	"maps"
	"testing"

	"github.com/gemmtune/gemmtune/internal/kernels"
)

func TestThePackIsBuiltFromTheseSources(t *testing.T) {
	for _, recipe := range recipes() {
		file, err := kernels.Describe(recipe.Name)
		if err != nil || !upToDate(recipe) || !maps.Equal(file.Versions, recipe.Versions) {
			t.Errorf("%s is out of date, so run go generate ./internal/kernels (%v)", recipe.Name, err)
		}
	}
}
