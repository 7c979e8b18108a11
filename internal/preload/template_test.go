package preload

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/internal/dryrun"
	"github.com/gemmtune/gemmtune/internal/operand"
)

// launchesWith returns a launch on each probe, whose parameter has the given words.
func launchesWith(words func(addresses) []uintptr) (launches [2]dryrun.Launch) {
	for i, probe := range probes {
		for _, word := range words(probe) {
			launches[i].Param = binary.NativeEndian.AppendUint64(launches[i].Param, uint64(word))
		}
	}
	return launches
}

func TestATemplateHasAGapForEachUseOfAnAddress(t *testing.T) {
	got := templateOf(launchesWith(func(a addresses) []uintptr {
		return []uintptr{a[operand.B], 7, a[operand.C], probes[0][operand.A], a[operand.B]}
	}))
	if want := []Gap{{0, operand.B}, {16, operand.C}, {32, operand.B}}; got == nil || !slices.Equal(got.Gaps, want) {
		t.Errorf("got %+v, want the gaps %v", got, want)
	}
}

func TestALaunchThatComputesWithAnAddressHasNoTemplate(t *testing.T) {
	for name, word := range map[string]func(addresses) uintptr{
		"an offset":    func(a addresses) uintptr { return a[operand.A] + 64 },
		"a shift":      func(a addresses) uintptr { return a[operand.A] >> 4 },
		"an alignment": func(a addresses) uintptr { return a[operand.C] % 32 },
	} {
		if got := templateOf(launchesWith(func(a addresses) []uintptr { return []uintptr{word(a)} })); got != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}

	otherKernel := launchesWith(func(a addresses) []uintptr { return a[:] })
	otherKernel[1].Function++
	if got := templateOf(otherKernel); got != nil {
		t.Errorf("another kernel: got %+v", got)
	}
}
