package mma

import (
	"math"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/kernels"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// These shapes have several tiles each way, and a K that goes round the stages more than once. The small conformance
// shapes do not, for the largest tiles.
// Batch invariance relies on the bits.
func TestEveryTileMatchesFP64AndGivesTheSameBitsWithGoodAndBadEnds(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	if c := gpu.Properties().Capability; !runsOn(c) {
		t.Skipf("compute capability %v has no mma kernels", c)
	}
	p := provider{fatbin: kernels.NewLazyFatbin(gpu, name)}
	t.Cleanup(func() { testkit.OK(t, p.fatbin.Close()) })
	stream := testkit.Stream(t, gpu)

	for _, key := range []string{
		"300x264x456:bf16:nt:epilogue=bias",
		"300x264x456:f16:nn:epilogue=bias",
		"264x272x700:bf16:tn",
		"1300x135x16:f16:nt:out=f32:epilogue=relu", // more than a panel of rows
		"140x264x784:e4m3:nt:scale_a=1x128:scale_b=row:out=f16:epilogue=bias",
		"140x261x400:e4m3:nt:scale_a=row:scale_b=128x128",
	} {
		t.Run(key, func(t *testing.T) {
			shape := parse(t, key+":groups=4")
			problem := testkit.NewProblem(shape)
			for beta, ends := range [][]int32{{3, 3, 20, int32(shape.GroupedRows() - 5)}, {-7, 131, 2, math.MaxInt32}} {
				problem.Ends = ends
				problem.Multiply()
				var first []float32
				for _, k := range instancesFor(shape) {
					kernel, err := p.build(shape, candidates.Candidate{Name: k.String()})
					testkit.OK(t, err)
					operands := problem.Upload(t, stream, vectorBytes, -1.5, float32(beta))
					testkit.OK(t, kernel.Launch(stream, operands, device.Buffer{}))
					switch result, err := problem.Verify(stream, operands); {
					case err != nil:
						t.Errorf("%v with the ends %v: %v", k.tile, ends, err)
					case first == nil:
						first = result.Values
					case !slices.Equal(result.Values, first):
						t.Errorf("%v gives other bits than the first tile", k.tile)
					}
				}
			}
		})
	}
}
