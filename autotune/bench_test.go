package autotune

import (
	"context"
	"errors"
	"maps"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/workload"
)

// BenchmarkSuite reports each group's speed over cuBLASLt's default, as a geometric mean: for the
// winners among all candidates, and among our own kernels alone.
func BenchmarkSuite(b *testing.B) {
	file, err := os.Open("../testdata/suite.csv")
	ok(b, err)
	defer file.Close()
	items, err := workload.ReadCSV(file)
	ok(b, err)
	groups := map[string][]gemm.Shape{}
	for _, item := range items {
		groups[item.Group] = append(groups[item.Group], item.Shape)
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		b.Run(group, func(b *testing.B) { benchmarkShapes(b, groups[group]...) })
	}
}

// BenchmarkFP32 reports the same for a large GEMM in full precision.
func BenchmarkFP32(b *testing.B) {
	for _, key := range []string{"4096x4096x4096:f32:nn", "4096x4096x4096:f32:nt", "4096x4096x4096:f32:tn"} {
		shape, err := gemm.Parse(key)
		ok(b, err)
		b.Run(shape.Transposes(), func(b *testing.B) { benchmarkShapes(b, shape) })
	}
}

func benchmarkShapes(b *testing.B, shapes ...gemm.Shape) {
	gpu := testkit.OpenGPU(b)
	all, own := open(b, gpu, Options{RequireCuBLASLt: true}), open(b, gpu, Options{CuBLASLt: Off})
	for b.Loop() {
		var logAll, logOwn float64
		for _, shape := range shapes {
			tuned, alone := dispatch(b, all, shape), dispatch(b, own, shape)
			ok(b, errors.Join(tuned.Unsettled(), alone.Unsettled()))
			standard, err := all.newPlan(tuned.decision, tuned.decision.Default(), Untuned)
			ok(b, err)
			times := timeAfresh(b, standard, *tuned.routes[0].kernel.Load(), *alone.routes[0].kernel.Load())
			logAll, logOwn = logAll+math.Log(times[0]/times[1]), logOwn+math.Log(times[0]/times[2])
		}
		b.ReportMetric(math.Exp(logAll/float64(len(shapes))), "×default")
		b.ReportMetric(math.Exp(logOwn/float64(len(shapes))), "×default-without-cuBLASLt")
	}
}

// timeAfresh returns the median times of a plan and its rivals, from new samples taken in turn.
// A race's own times would flatter its winner.
func timeAfresh(b *testing.B, plan *Plan, rivals ...candidates.Kernel) (medians []float64) {
	const rounds, sampleMicros, maxLaunches = 15, 1000, 48
	kernels := append([]candidates.Kernel{*plan.routes[0].kernel.Load()}, rivals...)
	launches := int(min(max(sampleMicros/plan.entrant.Micros, 1), maxLaunches))
	samples := make([][]time.Duration, len(kernels))
	ok(b, plan.engine.withScratch(b.Context(), plan.shape, rig.Method{}, func(scratch *rig.Scratch) error {
		for _, k := range kernels {
			ok(b, scratch.Check(b.Context(), k))
		}
		for turn := range rounds * len(kernels) {
			i := (turn + turn/len(kernels)) % len(kernels)
			each, err := scratch.Time(b.Context(), kernels[i], launches)
			ok(b, err)
			samples[i] = append(samples[i], each)
		}
		return nil
	}))
	for _, s := range samples {
		slices.Sort(s)
		medians = append(medians, float64(s[rounds/2]))
	}
	return medians
}

// BenchmarkOverrun reports by how many launches a race of a long GEMM outlasts its budget or its
// context: in the reference, in the screening and in the final.
func BenchmarkOverrun(b *testing.B) {
	gpu := testkit.OpenGPU(b)
	shape := gemm.Shape{M: 16384, N: 16384, K: 26624, Type: gemm.BF16, TransB: true}
	launch := time.Duration(dispatch(b, open(b, gpu, Options{Effort: Quick}), shape).Entrant().Micros * float64(time.Microsecond))

	for _, limit := range []time.Duration{50 * time.Millisecond, 1500 * time.Millisecond, 4 * time.Second} {
		for _, by := range []string{"budget", "context"} {
			b.Run(by+"="+limit.String(), func(b *testing.B) {
				var worst time.Duration
				for b.Loop() {
					options, deadline := Options{Effort: Exhaustive}, limit
					if by == "budget" {
						options.Budget, deadline = limit, time.Hour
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
