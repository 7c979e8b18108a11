package autotune

import (
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestALaunchThatLacksMemoryIsNotTheCandidatesFault(t *testing.T) {
	hungry := candidates.Single("hungry", "1", func(gemm.Shape) (candidates.Kernel, error) {
		return candidates.Kernel{Launch: func(*device.Stream, device.Operands, device.Buffer) error { return device.ErrOutOfMemory }}, nil
	})
	e := open(t, host.Open(), Options{DB: InMemory, Families: []candidates.Family{hungry}, Exclude: []string{"cpu"}})

	verdicts, err := e.Check(t.Context(), small)
	testkit.Is(t, err, device.ErrOutOfMemory)
	if len(verdicts) > 0 {
		t.Errorf("got the verdicts %v", verdicts)
	}

	_, err = e.Dispatch(small)
	testkit.Is(t, err, device.ErrOutOfMemory)
	testkit.Is(t, err, ErrNoCandidate)
}
