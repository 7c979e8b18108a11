package autotune

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/registry"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// BenchmarkHit compares a Dispatch that finds its plan in memory with a lookup in a plain map.
func BenchmarkHit(b *testing.B) {
	const count = 64
	e := open(b, host.Open(), Options{})
	plain := map[gemm.Shape]*Plan{}
	for m := range count {
		plan, err := e.DispatchUntimed(withM(small, 1+m))
		ok(b, err)
		plan.provisional = false
		e.plans.find(plan.Shape()).plan.Store(plan)
		plain[withM(small, 1+m)] = plan
	}
	for name, find := range map[string]func(gemm.Shape) *Plan{
		"Dispatch": func(s gemm.Shape) *Plan {
			plan, _ := e.Dispatch(s)
			return plan
		},
		"map": func(s gemm.Shape) *Plan { return plain[s] },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for m := 0; pb.Next(); m++ {
					if find(withM(small, 1+m%count)) == nil {
						b.Error("a plan is missing")
					}
				}
			})
		})
	}
}

// BenchmarkRun reports the host's time for a Run, and how much of it is more than its kernel's launch.
// On the host device the kernel does nothing, so all of the time is overhead.
func BenchmarkRun(b *testing.B) {
	b.Run("host", func(b *testing.B) {
		nothing := candidates.Single("nothing", "1", func(gemm.Shape) (candidates.Kernel, error) { return failing(nil), nil })
		e := open(b, host.Open(), Options{Families: []candidates.Family{nothing}})
		d := cache.Decision{Key: cache.Key{Shape: small.Canonical()}, Entrants: []cache.Entrant{{Family: "nothing", Samples: 1}}}
		plan, err := e.resolver.FromDecision(d)
		ok(b, err)
		benchmarkRun(b, e, newPlan(plan))
	})
	for _, family := range []string{"cublaslt", "cutlass", "skinny"} {
		b.Run(family, func(b *testing.B) {
			others := slices.DeleteFunc(registry.Names(), func(name string) bool { return name == family })
			e := open(b, testkit.OpenGPU(b), Options{Exclude: others})
			plan, err := e.DispatchUntimed(small)
			ok(b, err)
			benchmarkRun(b, e, plan)
		})
	}
}

func benchmarkRun(b *testing.B, e *Engine, plan *Plan) {
	const burst = 100 // too few to fill the driver's queue
	kernel, err := e.tuner.Catalog.Build(plan.Shape(), plan.Entrant())
	ok(b, err)
	defer func() { ok(b, kernel.Release()) }()
	stream := testkit.Stream(b, e.Device())
	o := testkit.NewProblem(small).Upload(b, stream, 0, 1, 0)
	workspace := testkit.Alloc(b, stream, kernel.Workspace)
	runPlan := func() error { return plan.Run(stream, o) }
	launchKernel := func() error { return kernel.Launch(stream, o, workspace) }

	var spent [2]time.Duration // in runPlan and in launchKernel
	for b.Loop() {
		for i, launch := range []func() error{runPlan, launchKernel} {
			start := time.Now()
			for range burst {
				if err := launch(); err != nil {
					b.Fatal(err)
				}
			}
			spent[i] += time.Since(start)
			ok(b, stream.Sync())
		}
	}
	b.ReportMetric(float64(spent[0])/float64(b.N*burst), "ns/op")
	b.ReportMetric(float64(spent[0]-spent[1])/float64(b.N*burst), "ns-over-launch")
}

// BenchmarkOverrun reports by how many launches a race of a long GEMM outlasts its budget or its
// context: in the reference, in the screening and in the final.
func BenchmarkOverrun(b *testing.B) {
	gpu := testkit.OpenGPU(b)
	shape := gemm.Shape{M: 16384, N: 16384, K: 26624, Type: gemm.BF16, TransB: true}
	winner := dispatch(b, open(b, gpu, Options{Effort: Quick}), shape).Entrant()
	launch := time.Duration(winner.Micros * float64(time.Microsecond))

	for _, limit := range []time.Duration{50 * time.Millisecond, 1500 * time.Millisecond, 4 * time.Second} {
		for _, by := range []string{"budget", "context"} {
			b.Run(by+"="+limit.String(), func(b *testing.B) {
				var worst time.Duration
				for b.Loop() {
					options := Options{Effort: Exhaustive}
					deadline := limit
					if by == "budget" {
						options.Budget = limit
						deadline = time.Hour
					}
					e := open(b, gpu, options)
					ctx, cancel := context.WithTimeout(b.Context(), deadline)
					start := time.Now()
					if _, err := e.DispatchContext(ctx, shape); !errors.Is(err, context.DeadlineExceeded) {
						ok(b, err)
					}
					worst = max(worst, time.Since(start)-limit)
					cancel()
				}
				b.ReportMetric(float64(worst)/float64(launch), "launches-over")
				b.ReportMetric(launch.Seconds()*1000, "ms/launch")
			})
		}
	}
}
