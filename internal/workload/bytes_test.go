package workload

import (
	"testing"

	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestAGroupedShapeCostsAsMuchAsTheExpertsThatItCanReach(t *testing.T) {
	cost := func(rows, groups int) float64 {
		return EstimatedCost(gemm.Shape{M: rows, N: 4096, K: 4096, Type: gemm.BF16, Groups: groups})
	}
	if few, many := cost(8, 8), cost(8, 128); many > 1.01*few || few < 4*cost(8, 0) {
		t.Errorf("8 rows cost %g with 8 experts, %g with 128, and %g with none", few, many, cost(8, 0))
	}
}

func TestTheTrafficOfAGroupedShapeCountsOnlyTheGroupsInUse(t *testing.T) {
	const ends = 8 * 4
	for key, want := range map[string]float64{
		// One row uses one expert, whatever the routing.
		"1x16x32:bf16:nt:groups=8":                   2*(32+16*32+16) + ends,
		"1x16x32:bf16:nt:groups=8:epilogue=bias":     2*(32+16*32+16+16) + ends,
		"1x16x32:e4m3:nt:scale_b=row:groups=8":       32 + 16*32 + 2*16 + 4*(1+16) + ends,
		"4096x16x32:bf16:nt:groups=8":                2*(4096*32+8*16*32+4096*16) + ends,
		"16x32x1:bf16:tn:groups=8":                   2*(16+32+8*16*32) + ends, // an empty group's gradient is written too
		"1x16x32:bf16:nt:batch=8:stride_a=broadcast": 2 * (32 + 8*16*32 + 8*16),
	} {
		shape, err := gemm.Parse(key)
		testkit.OK(t, err)
		if got := MinTrafficBytes(shape); got != want {
			t.Errorf("%s moves %g bytes, want %g", key, got, want)
		}
	}
}

func TestSwiGLUWritesHalfAsManyColumns(t *testing.T) {
	shape := gemm.Shape{M: 4, N: 16, K: 8, Type: gemm.BF16, Epilogue: gemm.BiasSwiGLU}
	if got, want := MinTrafficBytes(shape), 2.0*(4*8+8*16+16+4*8); got != want {
		t.Errorf("the traffic is %v bytes, want %v", got, want)
	}
}
