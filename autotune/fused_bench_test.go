package autotune

import (
	"slices"
	"testing"
	"time"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/unfused"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// BenchmarkResidual times some families' winners with no beta, with beta on C, and with beta on a residual.
// Run it with -benchtime 1x.
func BenchmarkResidual(b *testing.B) {
	gpu := testkit.OpenGPU(b)
	for _, family := range []string{"hopper", "cublaslt", "cutlass"} {
		others := slices.DeleteFunc([]string{"hopper", "cublaslt", "cutlass", "skinny"}, func(f string) bool { return f == family })
		e := open(b, gpu, Options{Effort: Quick, Exclude: others})
		for _, key := range []string{"16x4096x14336:nt", "512x4096x4096:nt", "4096x4096x14336:nt", "8192x1024x3072:nt"} {
			b.Run(family+"/"+key, func(b *testing.B) {
				plan, stream := dispatch(b, e, parseShape(b, key)), testkit.Stream(b, gpu)
				residual := testkit.Alloc(b, stream, launchesInSample*plan.Shape().C().Bytes())
				ok(b, stream.Fill(residual, 0x3f))
				ok(b, stream.Sync())

				launches := 0
				times := timeInGraphs(b, plan, plan.Run,
					func(s *device.Stream, o device.Operands) error { return plan.Run(s, o.Scaled(1, 0.5)) },
					func(s *device.Stream, o device.Operands) error {
						launches++
						o.Residual = device.Borrow(residual.Addr()+uintptr(launches%launchesInSample*o.C.Len()), o.C.Len())
						return plan.Run(s, o.Scaled(1, 0.5))
					})
				b.ReportMetric(float64(times[0]), "ns/op")
				b.ReportMetric(float64(times[1])/float64(times[0]), "beta/plain")
				b.ReportMetric(float64(times[2])/float64(times[1]), "residual/beta")
			})
		}
	}
}

const launchesInSample = 8

// timeInGraphs returns the median time of each way to run a plan, on cold operands. The ways take turns.
func timeInGraphs(b *testing.B, plan *Plan, runs ...runFunc) (medians []time.Duration) {
	const rounds = 15
	r, err := rig.New(plan.inner.Device())
	ok(b, err)
	defer func() { ok(b, r.Close()) }()
	scratch, err := r.NewScratch(b.Context(), plan.Shape(), rig.Method{})
	ok(b, err)
	defer func() { ok(b, scratch.Close()) }()

	var all []*rig.Series
	for _, run := range runs {
		kernel := candidates.Kernel{Workspace: plan.Workspace()}
		kernel.Launch = func(s *device.Stream, o device.Operands, workspace device.Buffer) error {
			o.Workspace = workspace
			return run(s, o)
		}
		ok(b, scratch.Launch(kernel))
		all = append(all, &rig.Series{Kernel: kernel, Launches: launchesInSample, InGraph: true})
	}
	samples := make([][rounds]time.Duration, len(all))
	for round := range rounds {
		for i, series := range all {
			samples[i][round], err = scratch.Sample(b.Context(), series)
			ok(b, err)
		}
	}
	for _, times := range samples {
		slices.Sort(times[:])
		medians = append(medians, times[rounds/2])
	}
	return medians
}

// BenchmarkActivation reports the speed of the unfused way's SwiGLU kernel, as a ratio to a copy that moves as many bytes.
func BenchmarkActivation(b *testing.B) {
	gpu := testkit.OpenGPU(b)
	activator := unfused.NewActivator(gpu)
	b.Cleanup(func() { ok(b, activator.Close()) })
	for _, key := range []string{"16x28672x1", "1024x28672x1", "8192x6144x1", "8192x28672x1"} {
		b.Run(key, func(b *testing.B) {
			shape, stream := parseShape(b, key+":epilogue="+gemm.SwiGLU.String()), testkit.Stream(b, gpu)
			follow, err := activator.For(shape)
			ok(b, err)
			kernel := follow(candidates.Kernel{Launch: func(*device.Stream, device.Operands, device.Buffer) error { return nil }})
			product, c := testkit.Alloc(b, stream, kernel.Workspace), testkit.Alloc(b, stream, kernel.Workspace)
			ok(b, stream.Fill(product, 0x3f))

			movedBytes := 3 * shape.C().Bytes()
			timeKernel := graphTimer(b, stream, func() error { return kernel.Launch(stream, device.Operands{C: c}, product) })
			timeCopy := graphTimer(b, stream, func() error { return stream.Copy(c, product.Slice(0, movedBytes/2)) })
			var activating, copying time.Duration
			for b.Loop() {
				activating += timeKernel()
				copying += timeCopy()
			}
			b.ReportMetric(float64(activating)/float64(b.N), "ns/op")
			b.ReportMetric(float64(movedBytes)*float64(b.N)/float64(activating), "GB/s")
			b.ReportMetric(float64(copying)/float64(activating), "of-copy")
		})
	}
}
