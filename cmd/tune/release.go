package main

import (
	"fmt"
	"runtime/debug"
)

// release names this release. CHANGELOG.md and python/pyproject.toml name the same one.
const release = "0.2.0"

// version returns the release. If the Go toolchain recorded the commit that was built, that follows as build metadata.
func version() string {
	if info, found := debug.ReadBuildInfo(); found {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return fmt.Sprintf("v%s+%.7s", release, setting.Value)
			}
		}
	}
	return "v" + release
}
