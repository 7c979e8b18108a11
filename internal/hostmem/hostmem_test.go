package hostmem_test

import (
	"math"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/hostmem"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestEverySizeGivesZerosThatCanBeWritten(t *testing.T) {
	for _, n := range []int{1, 1 << 17, 1 << 24} {
		for range 2 {
			values, free, err := hostmem.Make[float64](n)
			testkit.OK(t, err)
			if len(values) != n || values[0] != 0 || values[n-1] != 0 {
				t.Errorf("asked for %d zeros, and got %d values from %g to %g", n, len(values), values[0], values[n-1])
			}
			values[0], values[n-1] = 1, 1
			free()
		}
	}
}

func TestMoreThanAnyHostHasIsAnError(t *testing.T) {
	for _, n := range []int{math.MaxInt / 16, math.MaxInt} {
		_, _, err := hostmem.Make[float64](n)
		testkit.Is(t, err, device.ErrOutOfMemory, "the host cannot")
	}
}
