package autotune_test

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/store"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/internal/testkit/shippedtest"
)

// shippedDecisions returns the decisions that are shipped for the GPU.
func shippedDecisions(b *testing.B) []autotune.Stored {
	all, err := openOnGPU(b, autotune.Options{Frozen: true}).Decisions()
	testkit.OK(b, err)
	if len(all) == 0 {
		b.Skip("nothing is shipped for this GPU")
	}
	return all
}

// randomShape returns a shape of any type, layout and epilogue, whose sizes are aligned more often than not.
func randomShape(random *rand.Rand) gemm.Shape {
	size := func() int { return int(math.Exp2(12*random.Float64())) * []int{1, 2, 8, 8, 8}[random.IntN(5)] }
	return gemm.Shape{
		M: size(), N: size(), K: size(),
		Type:     family.DenseTypes[random.IntN(len(family.DenseTypes))],
		Out:      []gemm.Type{0, 0, 0, gemm.F32}[random.IntN(4)],
		TransA:   random.IntN(4) == 0,
		TransB:   random.IntN(2) == 0,
		Batch:    []int{1, 1, 1, 12}[random.IntN(4)],
		Epilogue: family.DenseEpilogues[random.IntN(len(family.DenseEpilogues))],
	}
}

// BenchmarkPreload reports the time of Preload, and of the slowest first DispatchUntimed after it, among the shipped
// shapes and 3000 random ones. Only a process's first run shows the cost of loading code.
func BenchmarkPreload(b *testing.B) {
	var shapes []gemm.Shape
	for _, d := range shippedDecisions(b) {
		shapes = append(shapes, d.Shape)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		shapes = append(shapes, randomShape(random))
	}

	for b.Loop() {
		e := openOnGPU(b, autotune.Options{OnMiss: autotune.Untimed})
		gpu := e.Device().(*cuda.Device)
		freeBefore, start := testkit.FreeBytes(b, gpu), time.Now()
		testkit.OK(b, e.Preload())
		b.ReportMetric(milliseconds(time.Since(start)), "ms-preload")
		b.ReportMetric(float64(freeBefore-testkit.FreeBytes(b, gpu))/(1<<20), "MiB-preloaded")

		var times []time.Duration
		for _, shape := range shapes {
			start := time.Now()
			p, err := e.DispatchUntimed(shape)
			elapsed := time.Since(start)
			testkit.OK(b, err)
			times = append(times, elapsed)
			if elapsed > 3*time.Millisecond {
				b.Logf("%v took %v, and runs %s", shape, elapsed, p.Winner())
			}
		}
		b.ReportMetric(milliseconds(percentile(times, 50)), "ms-median-dispatch")
		b.ReportMetric(milliseconds(slices.Max(times)), "ms-slowest-dispatch")
	}
}

// BenchmarkConfirm reports how long a shipped decision takes to confirm under another version of cuBLASLt.
func BenchmarkConfirm(b *testing.B) {
	const every = 23 // decision, to keep the benchmark short
	old, err := store.Open(filepath.Join(b.TempDir(), "old.db"))
	testkit.OK(b, err)
	var shapes []gemm.Shape
	databases, err := store.LoadFS(store.Shipped(shippedDecisions(b)[0].Device))
	testkit.OK(b, err)
	decisions, err := shippedtest.Relabelled(b, databases[0]).All()
	testkit.OK(b, err)
	for group := range slices.Chunk(shippedtest.RacedByCuBLASLt(decisions), every) {
		d := group[0]
		d.Families["cublaslt"] = "12.9.1"
		testkit.OK(b, old.Put(b.Context(), d))
		shapes = append(shapes, d.Shape)
	}

	for name, graphs := range map[string]bool{"library": false, "command": true} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				e := openOnGPU(b, autotune.Options{NoShipped: true, ReadOnly: []string{old.Path()}, NoBorrow: true, TimeGraphs: graphs})
				var times []time.Duration
				for _, shape := range shapes {
					start := time.Now()
					p, err := e.Dispatch(shape)
					times = append(times, time.Since(start))
					testkit.OK(b, err)
					if p.Source() != autotune.Tuned || p.Unsettled() != nil {
						b.Errorf("%v is %s: %v", shape, p.Source(), p.Unsettled())
					}
				}
				b.ReportMetric(milliseconds(percentile(times, 50)), "ms-median")
				b.ReportMetric(milliseconds(percentile(times, 90)), "ms-p90")
			}
		})
	}
}
