package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestTheChangelogAndTheWheelNameTheSameRelease(t *testing.T) {
	for file, pattern := range map[string]string{
		"../../CHANGELOG.md":          `(?m)^## (\d\S*)`,
		"../../python/pyproject.toml": `(?m)^version = "(.*)"`,
	} {
		text, err := os.ReadFile(file)
		testkit.OK(t, err)
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match == nil || string(match[1]) != release {
			t.Errorf("%s has %q, and tune has %s", file, match, release)
		}
	}
}
