package autotune

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// layer holds one linear layer's weights and many tokens, of which any run can be a batch.
type layer struct {
	stream *device.Stream
	whole  gemm.Shape
	o      device.Operands
}

// mostSkippedTokens is how far into a layer's tokens a batch may start, which moves each row within its tile.
const mostSkippedTokens = 61

func newLayer(t *testing.T, stream *device.Stream, shape gemm.Shape, mostTokens int) layer {
	l := layer{stream: stream, whole: withM(shape, mostTokens+mostSkippedTokens)}
	l.o.A, l.o.B = uploadRandom(t, stream, l.whole.A()), uploadRandom(t, stream, l.whole.B())
	l.o.ScaleB = uploadRandom(t, stream, l.whole.ScalesOfB())
	l.o.ScaleA, l.o.C = testkit.Alloc(t, stream, l.whole.ScalesOfA().Bytes()), testkit.Alloc(t, stream, l.whole.C().Bytes())
	return l
}

// uploadRandom returns a buffer of normal values. They repeat after a prime number of them, which saves seconds.
func uploadRandom(t *testing.T, stream *device.Stream, l gemm.Layout) device.Buffer {
	if l.Span() == 0 {
		return device.Buffer{}
	}
	const period = 100003
	random := rand.New(rand.NewPCG(uint64(l.Rows), uint64(l.Cols)))
	data := make([]byte, period*l.Type.Size())
	for i := range period {
		element.Store(l.Type, data, i, float32(random.NormFloat64()))
	}
	buffer := testkit.Alloc(t, stream, l.Bytes())
	ok(t, stream.Upload(buffer, bytes.Repeat(data, l.Span()/period+1)[:l.Bytes()]))
	return buffer
}

// run multiplies a batch of the tokens, and leaves the result at the start of C.
func (l layer) run(t *testing.T, e *Engine, first, tokens int) {
	shape, o := withM(l.whole, tokens), l.o
	o.A = o.A.Slice(first*shape.K*shape.Type.Size(), o.A.Len())

	// A's scales have a row for each block of K, so each batch needs its own copy.
	layout := shape.ScalesOfA()
	scales := make([]byte, layout.Bytes())
	for i := range layout.Span() {
		element.Store(gemm.F32, scales, i, 1+float32((first+i%tokens)%17+i/tokens)/19)
	}
	ok(t, l.stream.Upload(o.ScaleA.Slice(0, len(scales)), scales))
	ok(t, dispatch(t, e, shape).Run(l.stream, o))
}

// sizesThatDiffer returns the batch sizes at which a row's bits are not those in want, which is the whole layer's C.
func (l layer) sizesThatDiffer(t *testing.T, e *Engine, sizes []int, want []byte) (differ []int) {
	rowBytes := len(want) / l.whole.M
	got := make([]byte, rowBytes)
	for _, tokens := range sizes {
		first := tokens % mostSkippedTokens
		l.run(t, e, first, tokens)
		differs := slices.ContainsFunc([]int{0, tokens / 2, tokens - 1}, func(row int) bool {
			ok(t, l.stream.Download(got, l.o.C.Slice(row*rowBytes, (row+1)*rowBytes)))
			return !bytes.Equal(got, want[(first+row)*rowBytes:][:rowBytes])
		})
		if differs {
			differ = append(differ, tokens)
		}
	}
	return differ
}

func (l layer) wholeResult(t *testing.T, e *Engine) []byte {
	l.run(t, e, 0, l.whole.M)
	result := make([]byte, l.o.C.Len())
	ok(t, l.stream.Download(result, l.o.C))
	return result
}

// requireInvariance checks a layer at some batch sizes, on an engine that never tunes and on one that does.
func requireInvariance(t *testing.T, dev device.Device, shape gemm.Shape, sizes []int) {
	untuned, tuned := openInvariant(t, dev, Options{OnMiss: Untimed}), openInvariant(t, dev, Options{Effort: Quick})
	l := newLayer(t, testkit.Stream(t, dev), shape, slices.Max(sizes))
	want := l.wholeResult(t, untuned)
	for name, e := range map[string]*Engine{"untuned": untuned, "tuned": tuned} {
		if differ := l.sizesThatDiffer(t, e, sizes, want); len(differ) > 0 {
			t.Errorf("%s, a row's bits differ at M = %v", name, differ)
		}
	}
}

func TestARowsBitsAreTheSameAtEveryMOnTheHost(t *testing.T) {
	for _, key := range []string{"1x10x384:bf16:nt:out=f32", "1x10x384:out=f32:epilogue=swiglu:" + blockScaled[1:]} {
		requireInvariance(t, host.Open(), parseShape(t, key), []int{1, 2, 3, 4, 7, 8, 70})
	}
}

// llamaLayers are those of Llama 3.1 8B, as N×K. The key and value projections are also listed by themselves.
var llamaLayers = []string{"6144x4096", "1024x4096", "4096x4096", "28672x4096", "28672x4096:epilogue=swiglu", "4096x14336"}

// servedSizes returns every batch size up to 256, and 50 larger ones. The end of a bucket races, and the other sizes in it
// borrow from that.
func servedSizes() (sizes []int) {
	for m := 1; m <= 256; m++ {
		sizes = append(sizes, m)
	}
	for _, end := range []int{320, 512, 1024, 1984, 4096} {
		for fewer := range 10 {
			sizes = append(sizes, end-7*fewer)
		}
	}
	return sizes
}

func TestARowsBitsAreTheSameAtEveryMInLlamasLayers(t *testing.T) {
	gpu := openModernGPU(t)
	for _, elements := range []string{":bf16:nt", blockScaled, ":e4m3:nt:scale_a=row:scale_b=row"} {
		for _, layer := range llamaLayers {
			t.Run(layer+elements, func(t *testing.T) {
				requireInvariance(t, gpu, parseShape(t, "1x"+layer+elements), servedSizes())
			})
		}
	}
}

// An untuned shape runs cuBLASLt's first choice. So this shows that the test above can fail.
func TestARowsBitsChangeWithMOnStockCuBLASLt(t *testing.T) {
	gpu := openModernGPU(t)
	openCuBLASLt(t, gpu)
	e := open(t, gpu, Options{OnMiss: Untimed})
	changed := 0
	for _, layer := range slices.Concat(llamaLayers[:4], llamaLayers[5:]) {
		l := newLayer(t, testkit.Stream(t, gpu), parseShape(t, "1x"+layer+":bf16:nt"), slices.Max(servedSizes()))
		differ := l.sizesThatDiffer(t, e, servedSizes(), l.wholeResult(t, e))
		t.Logf("%s: the bits differ at %d of %d sizes", layer, len(differ), len(servedSizes()))
		changed += len(differ)
	}
	if changed == 0 {
		t.Error("no layer's bits changed")
	}
}
