package cutlass

import (
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

// generalKernel returns sm80_bf16_nt_mma_128x128x32_w64x64_s4.
func generalKernel(t *testing.T) kernels.Kernel {
	catalog, err := kernels.Catalog(sm.SM80)
	testkit.OK(t, err)
	return catalog[0]
}

func TestSplitsOfKAreWholeTilesAndNoneIsEmpty(t *testing.T) {
	// K has 9 tiles. Four splits would take 3 tiles each, so the fourth would have none.
	plan, err := planAmpere(generalKernel(t), kernels.Problem{M: 130, N: 264, K: 264, Batch: 5, Splits: 4})
	testkit.OK(t, err)
	if p := plan.params; p.Splits != 3 || p.KPerSplit != 96 || p.TilesM != 2 || p.TilesN != 3 {
		t.Errorf("got %+v", p)
	}
	if want := (cuda.Grid{Blocks: 2 * 3 * 5 * 3, Threads: 128, SharedBytes: 64 << 10}); plan.multiply != want {
		t.Errorf("got %+v, want %+v", plan.multiply, want)
	}
	// C has 21,450 vectors of 8 elements.
	if plan.reduce.Blocks != 84 || plan.workspace != 3*5*130*264*4 {
		t.Errorf("got %+v and %d bytes", plan.reduce, plan.workspace)
	}
}

func TestAnUnsplitProblemNeedsNoWorkspace(t *testing.T) {
	plan, err := planAmpere(generalKernel(t), kernels.Problem{M: 8, N: 8, K: 8, Batch: 1, Splits: 2})
	if err != nil || plan.params.Splits != 1 || plan.workspace != 0 {
		t.Errorf("got %+v, %v", plan, err)
	}
}

func TestTooManyTilesAreDeclined(t *testing.T) {
	_, err := planAmpere(generalKernel(t), kernels.Problem{M: maxDimension, N: maxDimension, K: 8, Batch: maxDimension, Splits: 1})
	testkit.Is(t, err, candidates.ErrUnsupported, "more tiles")
}
