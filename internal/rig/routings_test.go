package rig

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/routing"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// groupedScratch returns a scratch on the host device, and a right kernel for it.
func groupedScratch(t *testing.T, shape gemm.Shape) (*Scratch, candidates.Kernel) {
	dev := host.Open()
	t.Cleanup(func() { testkit.OK(t, dev.Close()) })
	s, err := newRig(t, dev).NewScratch(t.Context(), shape, Method{})
	testkit.OK(t, err)
	t.Cleanup(func() { testkit.OK(t, s.Close()) })

	provider, err := cpu.Spec.Open(family.Config{})
	testkit.OK(t, err)
	kernel, err := provider.Build(shape, candidates.Candidate{Name: "dot"})
	testkit.OK(t, err)
	return s, kernel
}

func TestACheckCatchesTheUsualFaultsOfAGroupedKernel(t *testing.T) {
	for _, shape := range []gemm.Shape{
		{M: 90, N: 8, K: 16, Type: gemm.BF16, TransB: true, Groups: 5},
		{M: 90, N: 8, K: 16, Type: gemm.BF16, TransB: true, Groups: 5, Epilogue: gemm.Bias},
		{M: 8, N: 16, K: 90, Type: gemm.BF16, TransA: true, Groups: 5},
	} {
		s, right := groupedScratch(t, shape.Canonical())
		testkit.OK(t, s.Check(t.Context(), right))

		// Each fault is the right kernel on other ends than it was given.
		for fault, misread := range map[string]func(sizes []int){
			"the last group takes the rows of no group": func(sizes []int) { sizes[4] += 90 },
			"a group has at most 64 rows":               func(sizes []int) { sizes[2] = min(sizes[2], 64) },
			"an empty group has one row":                func(sizes []int) { sizes[1] = max(sizes[1], 1) },
			"a group ends on a tile":                    func(sizes []int) { sizes[0] -= sizes[0] % 8 },
		} {
			faulty := candidates.Kernel{Launch: func(stream *device.Stream, o device.Operands, _ device.Buffer) error {
				sizes := routing.Ends(operand.HostEnds(shape, o)).Sizes()
				misread(sizes)
				o.GroupEnds = device.BorrowHost(routing.FromSizes(sizes).Bytes())
				return right.Launch(stream, o, device.Buffer{})
			}}
			t.Run(fault, func(t *testing.T) { testkit.Is(t, s.Check(t.Context(), faulty), ErrWrong) })
		}
	}
}

func TestEverySampleRunsEachRoutingEquallyOften(t *testing.T) {
	shape := gemm.Shape{M: 90, N: 8, K: 16, Type: gemm.BF16, TransB: true, Groups: 5}.Canonical()
	s, _ := groupedScratch(t, shape)
	s.flushBuffer = testkit.Alloc(t, s.rig.stream, 1) // so that a sample is cut into groups, as on a GPU
	defer func() { s.flushBuffer = device.Buffer{} }()

	for _, s.copyCount = range []int{1, 2, 3, 6} {
		for _, launches := range []int{1, 5, 14} {
			runs := map[string]int{}
			counter := candidates.Kernel{Launch: func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
				runs[fmt.Sprint(operand.HostEnds(shape, o))]++
				return nil
			}}
			_, err := s.Time(t.Context(), counter, launches)
			testkit.OK(t, err)
			if counts := slices.Collect(maps.Values(runs)); len(counts) != routing.TypicalCount || slices.Min(counts) != slices.Max(counts) {
				t.Errorf("%d launches on %d copies ran %v", launches, s.copyCount, runs)
			}
		}
	}
}
