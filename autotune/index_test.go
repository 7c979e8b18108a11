package autotune

import (
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/gemmtune/gemmtune/internal/host"
)

func TestEveryoneGetsTheSameSlotWhileTheIndexGrows(t *testing.T) {
	x := index{limit: 1000}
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

func TestPlansAreBoundedAndAForgottenOneWorksUntilItIsDropped(t *testing.T) {
	const limit = 20
	e := open(t, host.Open(), Options{OnMiss: Untimed, MaxPlans: limit})
	held := dispatch(t, e, small)
	for m := range 500 {
		dispatch(t, e, withM(small, 100+m))
	}
	live := 500
	for range 1000 {
		runtime.GC()
		live = 0
		for range e.live.Range {
			live++
		}
		if live <= limit+1 {
			break
		}
		time.Sleep(time.Millisecond)
	}
	if _, kept := e.live.Load(held.launchers); live > limit+1 || !kept || dispatch(t, e, small) == held {
		t.Errorf("%d plans have kernels, and the held one: %t", live, kept)
	}
	multiply(t, held, 0, 1, 0)
}

func TestAForgottenPlanIsNotRacedAgain(t *testing.T) {
	e := open(t, host.Open(), Options{Effort: Quick, Force: true, MaxPlans: 1})
	for range 2 {
		settled(t, e, withM(small, 1))
		settled(t, e, withM(small, 2))
	}
	if len(e.Misses()) != 2 || dispatch(t, e, withM(small, 1)).Source() != Cached {
		t.Errorf("got %v", e.Misses())
	}
}

func TestAClosedEngineCanBeCollected(t *testing.T) {
	e, err := Open(Options{Device: "host", DB: InMemory, OnMiss: Untimed})
	ok(t, err)
	dispatch(t, e, small)
	ok(t, e.Close())
	for closed, tries := weak.Make(e), 0; closed.Value() != nil; tries++ {
		if runtime.GC(); tries == 1000 {
			t.Fatal("it is still held")
		}
		time.Sleep(time.Millisecond)
	}
}
