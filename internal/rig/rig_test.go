package rig

import (
	"context"
	"math"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/conformance"
	hostdevice "github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func newRig(t *testing.T, dev device.Device) *Rig {
	r, err := New(dev)
	testkit.OK(t, err)
	t.Cleanup(func() { testkit.OK(t, r.Close()) })
	return r
}

func TestTheReferenceMatchesFP64(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		r := newRig(t, dev)
		slabs := gemm.Shape{M: 1, N: 1, K: 1, Batch: 300_000, Type: gemm.F16} // more tiles than one slab takes
		for _, shape := range append(conformance.Shapes(), slabs) {
			problem := testkit.NewProblem(shape)
			product := testkit.Alloc(t, r.stream, 4*len(problem.Product))
			testkit.OK(t, r.stream.Fill(product, poison))
			testkit.OK(t, r.reference(t.Context(), shape, problem.Upload(t, r.stream, 0, 1, 0), product))
			got, err := device.DownloadFloats(r.stream, gemm.F32, product)
			testkit.OK(t, err)
			// The reference may use up a quarter of the tightest tolerance.
			shape.Type, shape.Out = gemm.F32, gemm.F32
			allowed := float64(toleranceFor(shape).absolute) / 4
			for i, want := range problem.Product {
				if within := math.Abs(float64(got[i])-want) <= allowed; !within {
					t.Fatalf("%v: element %d is %g, want %g", problem.Shape, i, got[i], want)
				}
			}
		}
	})
}

func TestTheReferenceStopsWhenCancelled(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		s, err := newRig(t, dev).NewScratch(t.Context(), gemm.Shape{M: 8, N: 8, K: 8, Type: gemm.F32}.Canonical(), Method{})
		testkit.OK(t, err)
		defer s.Close()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if testkit.Is(t, s.Check(ctx, candidates.Kernel{}), context.Canceled); s.referenced {
			t.Error("the reference ran to its end")
		}
	})
}

func TestScratchDataIsNormalAndItsPaddingNaN(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		r := newRig(t, dev)
		s, err := r.NewScratch(t.Context(), gemm.Shape{M: 300, N: 8, K: 300, LDA: 301, Type: gemm.F32}.Canonical(), Method{})
		testkit.OK(t, err)
		defer s.Close()
		values, err := device.DownloadFloats(r.stream, gemm.F32, s.operands(0).A)
		testkit.OK(t, err)
		var moments [5]float64
		for i, x := range values {
			if padding := i%301 == 300; padding != math.IsNaN(float64(x)) {
				t.Fatalf("offset %d holds %g", i, x)
			} else if !padding {
				for power := range moments {
					moments[power] += math.Pow(float64(x), float64(power)) / (300 * 300)
				}
			}
		}
		for power, want := range []float64{1, 0, 1, 0, 3} {
			if math.Abs(moments[power]-want) > 0.03*float64(max(power, 1)) {
				t.Errorf("moment %d is %.3f, want %g", power, moments[power], want)
			}
		}
	})
}

func TestColdTimingRotatesThroughThriceTheCache(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	shape := gemm.Shape{M: 16, N: 2048, K: 2048, Type: gemm.BF16}.Canonical()
	for _, method := range []Method{{}, {WarmCache: true}} {
		s, err := newRig(t, gpu).NewScratch(t.Context(), shape, method)
		testkit.OK(t, err)
		used := map[uintptr]bool{}
		_, err = s.Time(t.Context(), candidates.Kernel{Launch: func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
			used[o.B.Addr()] = true
			return operand.NewChecker(shape).Check(gpu, &o)
		}}, 100)
		testkit.OK(t, err)
		testkit.OK(t, s.Close())
		if cold := len(used)*shape.B().Bytes() > 2*gpu.Info().CacheBytes; !method.WarmCache && !cold || method.WarmCache && len(used) != 1 {
			t.Errorf("%+v used %d copies", method, len(used))
		}
	}
}

// sweeper is the host with a cache to sweep, which holds each B that was used since.
type sweeper struct {
	host
	cached map[*byte]bool
}

func (sweeper) sweepBytes() int             { return 256 }
func (s sweeper) sweep(device.Buffer) error { clear(s.cached); return nil }

func TestNoCopyIsUsedTwiceWithoutASweep(t *testing.T) {
	r, cached := newRig(t, hostdevice.Open()), map[*byte]bool{}
	r.instruments = sweeper{cached: cached}
	s, err := r.NewScratch(t.Context(), gemm.Shape{M: 1, N: 512, K: 512, Type: gemm.F32}.Canonical(), Method{})
	testkit.OK(t, err)
	defer s.Close()
	for _, n := range []int{1, s.copies, 3*s.copies + 1, 2} {
		launches := 0
		_, err := s.Time(t.Context(), candidates.Kernel{Launch: func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
			if launches++; cached[&o.B.Bytes()[0]] {
				t.Errorf("launch %d of %d finds its B cached", launches, n)
			}
			cached[&o.B.Bytes()[0]] = true
			return nil
		}}, n)
		if testkit.OK(t, err); launches > n || 2*launches <= n {
			t.Errorf("%d launches were asked for, and %d made", n, launches)
		}
	}
}

func TestCopiesCoverTheCacheWithinBoundedMemory(t *testing.T) {
	const cache = 50 << 20
	for key, want := range map[string]int{
		"16x4096x4096":        5,
		"8192x8192x8192":      1,
		"1x1x1":               204800,
		"64x64x64:lda=262144": 32, // mostly padding
	} {
		shape, err := gemm.Parse(key)
		testkit.OK(t, err)
		if got := copiesFor(shape, cache); got != want {
			t.Errorf("%s gets %d copies, want %d", key, got, want)
		}
	}
}

func TestAnIdleGPUIsQuiet(t *testing.T) {
	g := newRig(t, testkit.OpenGPU(t)).instruments.(*gpu)
	testkit.OK(t, g.quiet())
	wait, err := g.waitForRoom()
	t.Logf("a census takes %v", wait)
	testkit.OK(t, err)
}
