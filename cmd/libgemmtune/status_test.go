//go:build cgo && linux

package main

import (
	"fmt"
	"testing"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
)

// No C program can provoke this error on the host device, whose reference kernel takes any operands.
func TestBrokenInvarianceHasItsOwnStatusUnlessMemoryRanOut(t *testing.T) {
	const outOfMemory, notInvariant = 4, 7 // a test cannot use cgo, and so cannot name them
	if got := reportError(fmt.Errorf("%w: %w", autotune.ErrNotInvariant, autotune.ErrNoCandidate)); got != notInvariant {
		t.Errorf("with no candidate, the status is %d", got)
	}
	if got := reportError(fmt.Errorf("%w: %w", autotune.ErrNotInvariant, device.ErrOutOfMemory)); got != outOfMemory {
		t.Errorf("with no memory, the status is %d", got)
	}
}
