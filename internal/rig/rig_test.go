package rig

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/conformance"
	"github.com/gemmtune/gemmtune/internal/host"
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
		// This shape has more tiles than one launch of the reference kernel computes.
		manyTiles := gemm.Shape{M: 1, N: 1, K: 1, Batch: 300_000, Type: gemm.F16}
		for _, shape := range append(conformance.Shapes(), manyTiles) {
			problem := testkit.NewProblem(shape)
			product := testkit.Alloc(t, r.stream, gemm.F32.Size()*len(problem.Product))
			testkit.OK(t, r.stream.Fill(product, poison))
			operands := problem.Upload(t, r.stream, 0, 1, 0)
			testkit.OK(t, r.ops.reference(t.Context(), &pacer{}, operand.Parts(shape, operands, problem.Ends), product))
			got, err := device.DownloadFloats(r.stream, gemm.F32, product)
			testkit.OK(t, err)

			// The reference may use up a quarter of the tightest tolerance, which is that of FP32.
			shape.Type, shape.Out = gemm.F32, gemm.F32
			allowed := float64(toleranceFor(shape).absolute) / 4
			for i, want := range problem.Product {
				if shape.Groups > 0 && !shape.GroupsDivideK() && i/shape.N >= int(slices.Max(problem.Ends)) {
					continue // the row is in no group
				}
				if within := math.Abs(float64(got[i])-want) <= allowed; !within {
					t.Fatalf("%v: element %d is %g, want %g", problem.Shape, i, got[i], want)
				}
			}
		}
	})
}

func TestTheReferenceStopsWhenCancelled(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		shape := gemm.Shape{M: 8, N: 8, K: 8, Type: gemm.F32}.Canonical()
		s, err := newRig(t, dev).NewScratch(t.Context(), shape, Method{})
		testkit.OK(t, err)
		defer s.Close()

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		testkit.Is(t, s.Check(ctx, candidates.Kernel{}), context.Canceled)
		if s.hasProducts {
			t.Error("the reference ran to its end")
		}
	})
}

func TestScratchDataIsNormalAndItsPaddingIsNaN(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		r := newRig(t, dev)
		shape := gemm.Shape{M: 300, N: 8, K: 300, LDA: 301, Type: gemm.F32}.Canonical()
		s, err := r.NewScratch(t.Context(), shape, Method{})
		testkit.OK(t, err)
		defer s.Close()
		values, err := device.DownloadFloats(r.stream, gemm.F32, s.operands(checkedCopy, 0).A)
		testkit.OK(t, err)

		var moments [5]float64
		for offset, x := range values {
			isPadding := offset%shape.LDA == shape.K
			if isPadding != math.IsNaN(float64(x)) {
				t.Fatalf("offset %d holds %g", offset, x)
			}
			if isPadding {
				continue
			}
			for power := range moments {
				moments[power] += math.Pow(float64(x), float64(power)) / float64(shape.M*shape.K)
			}
		}

		standardNormalMoments := []float64{1, 0, 1, 0, 3}
		for power, want := range standardNormalMoments {
			if math.Abs(moments[power]-want) > 0.03*float64(max(power, 1)) {
				t.Errorf("moment %d is %.3f, want %g", power, moments[power], want)
			}
		}
	})
}

func TestOnlyColdTimingRotatesThroughMoreThanTheCacheHolds(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	shape := gemm.Shape{M: 16, N: 2048, K: 2048, Type: gemm.BF16}.Canonical()
	for _, method := range []Method{{}, {WarmCache: true}} {
		s, err := newRig(t, gpu).NewScratch(t.Context(), shape, method)
		testkit.OK(t, err)
		copiesOfB := map[uintptr]bool{}
		launch := func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
			copiesOfB[o.B.Addr()] = true
			return operand.NewChecker(shape).Check(gpu, &o)
		}
		_, err = s.Time(t.Context(), candidates.Kernel{Launch: launch}, 100)
		testkit.OK(t, err)
		testkit.OK(t, s.Close())

		asExpected := len(copiesOfB) == 1
		if !method.WarmCache {
			asExpected = len(copiesOfB)*shape.B().Bytes() > 2*gpu.Info().CacheBytes
		}
		if !asExpected {
			t.Errorf("%+v used %d copies", method, len(copiesOfB))
		}
	}
}

// hostWithCache is the host device with a simulated cache, which holds each copy of B that has been used since the
// last flush.
type hostWithCache struct {
	hostOps
	cached map[*byte]bool
}

func (hostWithCache) flushBytes() int { return 256 }

func (h hostWithCache) flushL2(device.Buffer) error {
	clear(h.cached)
	return nil
}

func TestNoCopyIsUsedTwiceWithoutAFlush(t *testing.T) {
	cached := map[*byte]bool{}
	r := newRig(t, host.Open())
	r.ops = hostWithCache{cached: cached}
	shape := gemm.Shape{M: 1, N: 512, K: 512, Type: gemm.F32}.Canonical()
	s, err := r.NewScratch(t.Context(), shape, Method{})
	testkit.OK(t, err)
	defer s.Close()

	for _, n := range []int{1, s.copyCount, 3*s.copyCount + 1, 2} {
		launches := 0
		launch := func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
			launches++
			b := &o.B.Bytes()[0]
			if cached[b] {
				t.Errorf("launch %d of %d finds its B cached", launches, n)
			}
			cached[b] = true
			return nil
		}
		_, err := s.Time(t.Context(), candidates.Kernel{Launch: launch}, n)
		testkit.OK(t, err)
		if launches > n || 2*launches <= n {
			t.Errorf("%d launches were asked for, and %d made", n, launches)
		}
	}
}

func TestCopiesCoverTheCacheWithinBoundedMemory(t *testing.T) {
	const cacheBytes = 50 << 20
	for key, want := range map[string]int{
		"16x4096x4096":        5,
		"8192x8192x8192":      1,
		"1x1x1":               204800,
		"64x64x64:lda=262144": 32, // mostly padding
	} {
		shape, err := gemm.Parse(key)
		testkit.OK(t, err)
		if got := countCopies(shape, cacheBytes); got != want {
			t.Errorf("%s gets %d copies, want %d", key, got, want)
		}
	}
}

func TestTheProbesFindNoOtherWorkOnAnIdleGPU(t *testing.T) {
	r := newRig(t, testkit.OpenGPU(t))
	testkit.OK(t, r.CheckIdle())

	wait, err := r.ops.(*gpuOps).probeOccupancy(t.Context(), &pacer{})
	t.Logf("a launch of the occupancy probe takes %v", wait)
	testkit.OK(t, err)
}
