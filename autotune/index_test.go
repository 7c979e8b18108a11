package autotune

import (
	"sync"
	"testing"

	"github.com/gemmtune/gemmtune/device/host"
)

func TestEveryoneGetsTheSameSlotWhileTheIndexGrows(t *testing.T) {
	var x index
	var wg sync.WaitGroup
	var got [4][1000]*slot
	for worker := range got {
		wg.Go(func() {
			for m := range got[worker] {
				got[worker][m] = x.add(withM(small, m), &slot{shape: withM(small, m)})
				if s := x.find(withM(small, m/2)); s == nil || s.shape.M != m/2 {
					t.Errorf("%d has the slot %v", m/2, s)
				}
			}
		})
	}
	if wg.Wait(); got[0] != got[1] || got[0] != got[2] || got[0] != got[3] || x.find(withM(small, -1)) != nil {
		t.Error("the slots differ")
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	e := open(t, host.Open(), Options{Effort: Quick})
	want := dispatch(t, e, small)
	allocations := testing.AllocsPerRun(100, func() {
		if got, _ := e.Dispatch(small); got != want {
			t.Error("it is another plan")
		}
	})
	if allocations != 0 {
		t.Errorf("it allocates %g times", allocations)
	}
}
