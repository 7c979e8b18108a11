package cublaslt

import (
	"fmt"
	"slices"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	lt "github.com/gemmtune/gemmtune/internal/cublaslt"
)

// Bugs is a selection from the table of known bugs.
type Bugs []*Bug

// BugsOn returns the known bugs that a version of the library has on a GPU.
func BugsOn(version lt.Version, gpu cuda.Properties) Bugs {
	var present Bugs
	for _, bug := range bugs {
		if bug.isIn(version) && bug.isOn(gpu) {
			present = append(present, bug)
		}
	}
	return present
}

// HeuristicBreaksCaptures reports whether making a plan with a version of the library can invalidate a graph capture.
func HeuristicBreaksCaptures(version lt.Version) bool { return heuristicBreaksCapture.isIn(version) }

func (b *Bug) isIn(version lt.Version) bool {
	_, found := b.NextFix(version)
	return found || b.versions == nil
}

func (b *Bug) isOn(gpu cuda.Properties) bool {
	if b.onlyMPS && !gpu.MPS {
		return false
	}
	anyMinor := fmt.Sprintf("%d.x", gpu.Capability.Major)
	return b.gpus == nil || slices.Contains(b.gpus, gpu.Capability.String()) || slices.Contains(b.gpus, anyMinor)
}

// NextFix returns the first version after a given one that lacks the bug. It reports false if the given version
// lacks the bug itself, or if no fix is known.
func (b *Bug) NextFix(version lt.Version) (_ lt.Version, found bool) {
	for _, r := range b.versions {
		if r.first <= version && version < r.fixed {
			return r.fixed, true
		}
	}
	return 0, false
}

// String returns the bug's description, and NVIDIA's number if it has one.
func (b *Bug) String() string {
	if b.Number == "" {
		return b.Description
	}
	return fmt.Sprintf("%s (NVIDIA's bug %s)", b.Description, b.Number)
}

// affecting returns the bugs that a GEMM can meet.
func (all Bugs) affecting(g configuredGEMM) Bugs {
	var met Bugs
	for _, bug := range all {
		if bug.affects != nil && bug.affects(g) {
			met = append(met, bug)
		}
	}
	return met
}

// flaw returns the reason why a configuration from some origin must not run a shape, or "" if it is safe.
func (all Bugs) flaw(shape gemm.Shape, config lt.Config, from origin) string {
	met := all.affecting(configuredGEMM{shape: shape, config: config, origin: from})
	if len(met) > 0 {
		return met[0].String()
	}
	return ""
}
