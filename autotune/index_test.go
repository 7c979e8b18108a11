package autotune

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/host"
)

func TestEveryGoroutineGetsTheSameSlotWhileTheIndexGrows(t *testing.T) {
	x := index{limit: 1000}
	var wg sync.WaitGroup
	var got [4][1000]*slot
	for worker := range got {
		wg.Go(func() {
			for m := range got[worker] {
				got[worker][m] = x.findOrInsert(withM(small, m), &slot{shape: withM(small, m)})
				if s := x.find(withM(small, m/2)); s == nil || s.shape.M != m/2 {
					t.Errorf("%d has the slot %v", m/2, s)
				}
			}
		})
	}
	wg.Wait()
	allAgree := got[0] == got[1] && got[1] == got[2] && got[2] == got[3]
	if !allAgree || x.find(withM(small, -1)) != nil {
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
	var liveKernels atomic.Int64
	var heldReleased atomic.Bool
	changeProvider(t, &cpu.Spec, func(p *family.Provider) error {
		build := p.Build
		p.Build = func(shape gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
			kernel, err := build(shape, c)
			liveKernels.Add(1)
			kernel.Close = func() error {
				liveKernels.Add(-1)
				heldReleased.CompareAndSwap(false, shape.M == small.M)
				return nil
			}
			return kernel, err
		}
		return nil
	})
	e := open(t, host.Open(), Options{OnMiss: Untimed, MaxPlans: limit})
	held := dispatch(t, e, small)
	kernelsOfAPlan := liveKernels.Load()
	for m := range 500 {
		dispatch(t, e, withM(small, 100+m))
	}
	for tries := 0; liveKernels.Load() > (limit+1)*kernelsOfAPlan; tries++ {
		runtime.GC()
		if tries == 1000 {
			t.Fatalf("%d plans still have kernels", liveKernels.Load()/kernelsOfAPlan)
		}
		time.Sleep(time.Millisecond)
	}
	if heldReleased.Load() || dispatch(t, e, small) == held {
		t.Errorf("the held plan's kernels were released: %t, or it was never forgotten", heldReleased.Load())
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
		runtime.GC()
		if tries == 1000 {
			t.Fatal("it is still held")
		}
		time.Sleep(time.Millisecond)
	}
}
