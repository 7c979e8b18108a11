package autotune

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// sameBitsWhenShared computes some digests on an idle GPU, and again while another process shares it by time slicing.
// A race checks only the first case, and a kernel can be right there and go wrong when it is interrupted.
func sameBitsWhenShared(t *testing.T, e *Engine, digests func(*repeater) map[string]uint32) {
	r := newRepeater(t, e.Device())
	alone := digests(r)
	testkit.StartRival(t)
	for name, shared := range digests(r) {
		if shared != alone[name] {
			t.Errorf("%s gives other bits", name)
		}
	}
	t.Logf("%d were compared", len(alone))

	// The comparison shows nothing unless the other process is still using the GPU.
	probe, err := rig.New(e.Device())
	ok(t, err)
	testkit.Is(t, errors.Join(probe.CheckIdle(), probe.Close()), rig.ErrBusy)
}

func TestShippedWinnersGiveTheSameBitsOnASharedGPU(t *testing.T) {
	if testkit.IsRival(t) {
		return
	}
	const micros = 5000 // for each beta, which is a few of the driver's time slices
	e, plans := shippedPlans(t)
	sameBitsWhenShared(t, e, func(r *repeater) map[string]uint32 {
		digests := map[string]uint32{}
		for _, plan := range plans {
			times := int(math.Ceil(micros / max(plan.Decision().Winner().Micros, 20)))
			digests[fmt.Sprint(plan.Shape(), " ", plan.Winner())] = r.digest(t, plan.Shape(), plan.Run, times)
		}
		return digests
	})
}

func TestEveryCandidateGivesTheSameBitsOnASharedGPU(t *testing.T) {
	if testkit.IsRival(t) {
		return
	}
	e := open(t, openModernGPU(t), Options{})
	sameBitsWhenShared(t, e, func(r *repeater) map[string]uint32 {
		digests := map[string]uint32{}
		// With a short K, a kernel spends its time passing from tile to tile, where cuBLASLt's went wrong.
		for key, times := range map[string]int{
			"16384x16384x8:nn": 15, "16x262144x64:nt": 150, "768x2304x16384:tn": 40, "64x2048x8192:nt": 150,
			"8192x8192x128" + blockScaled: 15, "16x2048x16384" + blockScaled: 150, "64x2048x16384:e4m3:nt:scale_a=row:scale_b=row": 150,
		} {
			shape, err := gemm.Parse(key)
			ok(t, err)
			for name, kernel := range kernelsFor(t, e, shape) {
				run := func(s *device.Stream, o device.Operands) error { return launch(kernel, s, o) }
				digests[key+" "+name] = r.digest(t, shape, run, times)
			}
		}
		return digests
	})
}

// The heuristic's cluster of 2×4 faults now and then on a shared GPU. This tests what docs/cublaslt.md advises there.
func TestTheHeuristicsClustersOfFourByOneGiveTheSameBitsOnASharedGPU(t *testing.T) {
	if testkit.IsRival(t) {
		return
	}
	gpu := openWholeHopper(t)
	openCuBLASLt(t, gpu)
	e := open(t, gpu, Options{OnMiss: Untimed, Exclude: []string{"*_cluster[6-9]*", "*_cluster[1-9][0-9]*"}})
	var plans []*Plan
	for _, shape := range ordinaryShapes(t) {
		const cluster4x1 = 4
		plan := dispatch(t, e, shape)
		switch params := decodeParams(t, plan.Entrant().Params); {
		case params.Config.Cluster == cluster4x1:
			plans = append(plans, plan)
		case params.hasLargeCluster():
			t.Fatalf("%v still runs %s", shape, plan.Winner())
		}
	}
	if len(plans) == 0 {
		t.Fatal("no default has a large cluster, so the test shows nothing")
	}

	const times = 400 // which spans several of the driver's time slices
	sameBitsWhenShared(t, e, func(r *repeater) map[string]uint32 {
		digests := map[string]uint32{}
		for _, plan := range plans {
			digests[fmt.Sprint(plan.Shape(), " ", plan.Winner())] = r.digest(t, plan.Shape(), plan.Run, times)
		}
		return digests
	})
}

// repeater runs GEMMs many times over, and lets no launch hide the output of the one before.
type repeater struct {
	engine *Engine
	stream *device.Stream
	noise  device.Buffer // random values; every input but an FP8 one is a prefix of this buffer
}

func newRepeater(t *testing.T, dev device.Device) *repeater {
	r := &repeater{engine: open(t, dev, Options{OnMiss: Untimed})}
	r.stream = testkit.Stream(t, r.engine.Device())
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float32, 1_000_008)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	var err error
	r.noise, err = device.UploadFloats(r.stream, gemm.BF16, values)
	ok(t, err)
	return r
}

func (r *repeater) alloc(t *testing.T, bytes int) device.Buffer {
	buffer, err := r.stream.Alloc(bytes)
	ok(t, err)
	return buffer
}

// input returns at least that many bytes of random values. It doubles the buffer until it is large enough.
func (r *repeater) input(t *testing.T, bytes int) device.Buffer {
	for half := r.noise; half.Len() < bytes; half = r.noise {
		r.noise = r.alloc(t, 2*half.Len())
		ok(t, r.stream.Copy(r.noise, half))
		ok(t, r.stream.Copy(r.noise.Slice(half.Len(), r.noise.Len()), half))
		ok(t, r.stream.Free(half))
	}
	return r.noise
}

// fp8Input returns an FP8 operand of random values, which is freed when the test ends.
func (r *repeater) fp8Input(t *testing.T, l gemm.Layout) device.Buffer {
	const finiteCodes = 0x78 // in both types
	random := rand.New(rand.NewPCG(1, uint64(l.Span())))
	data := make([]byte, l.Bytes())
	for i := range data {
		data[i] = byte(random.IntN(finiteCodes))
	}
	buffer := testkit.Alloc(t, r.stream, len(data))
	ok(t, r.stream.Upload(buffer, data))
	return buffer
}

// digest returns a checksum of a weighted sum of the rows of all the outputs.
func (r *repeater) digest(t *testing.T, shape gemm.Shape, run runFunc, times int) uint32 {
	sumRows := dispatch(t, r.engine, gemm.Shape{M: 1, N: shape.N, K: shape.M, Type: shape.C().Type, Out: gemm.F32})
	in := r.input(t, max(shape.A().Bytes(), shape.B().Bytes()))
	o := device.Operands{A: in, B: in, C: r.alloc(t, shape.C().Bytes())}
	sum := r.alloc(t, 4*shape.N)
	if shape.Type.HasScales() {
		// Pairs of BF16 values are finite as FP32 too. Their bytes are not all finite as FP8.
		o.A = r.fp8Input(t, shape.A())
		o.B = r.fp8Input(t, shape.B())
		o.ScaleA, o.ScaleB = in, in
	}
	if shape.Epilogue.HasBias() {
		o.Bias = in
	}
	ok(t, r.stream.Fill(sum, 0))
	for range times {
		ok(t, errors.Join(r.stream.Fill(o.C, 0), run(r.stream, o), run(r.stream, o.Scaled(-0.75, 1.25))))
		ok(t, sumRows.Run(r.stream, device.Operands{A: in, B: o.C, C: sum}.Scaled(1, 1)))
	}
	sums, err := device.DownloadFloats(r.stream, gemm.F32, sum)
	ok(t, errors.Join(err, r.stream.Free(o.C), r.stream.Free(sum)))
	if !slices.ContainsFunc(sums, func(x float32) bool { return math.Abs(float64(x)) > 0 }) {
		t.Errorf("%v: every sum is zero or NaN", shape)
	}
	return crc32.ChecksumIEEE(fmt.Append(nil, sums))
}
