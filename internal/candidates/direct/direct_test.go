package direct

import (
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func parseShape(t testing.TB, key string) gemm.Shape {
	t.Helper()
	shape, err := gemm.Parse(key)
	testkit.OK(t, err)
	return shape.Canonical()
}

func openProvider(t testing.TB) (provider, testkit.Foreign) {
	t.Helper()
	gpu := testkit.OpenGPU(t)
	if c := gpu.Properties().Capability; !runsOn(c) {
		t.Skipf("compute capability %v has no direct kernels", c)
	}
	p := newProvider(gpu)
	t.Cleanup(func() { testkit.OK(t, p.fatbin.Close()) })
	return p, testkit.Foreign{T: t, GPU: gpu}
}

// A race tries only the promising choices, so this is what covers the others. Every operand ends at an unmapped page,
// and so starts wherever its size puts it. The conformance tests cover operands that end inside a vector.
func TestEveryKernelMatchesFP64AndStopsAtItsOperandsEnds(t *testing.T) {
	p, foreign := openProvider(t)
	stream := testkit.Stream(t, foreign.GPU)

	for _, key := range []string{
		"131x163x333:bf16:nn:epilogue=bias", "131x163x333:f16:nt:batch=2:stride_b=broadcast", "163x131x333:bf16:tn:ldc=137",
		"136x168x328:f16:nn", "136x168x328:bf16:nt:lda=334:epilogue=bias_gelu", "136x168x328:f16:tn:out=f32:ldb=172",
		"131x133x173:f32:nn:epilogue=bias", "35x132x172:f32:nt:batch=2", "133x35x173:f32:tn:epilogue=silu",
		"131x163x333:f16:tt:batch=2", "133x131x173:f32:tt",
		"132x164x332:f16:nn", "132x164x332:bf16:tn", "130x162x330:f32:nt", // rows that start on half a vector
		"1x1x5001:f32:nn", "3x5x4099:bf16:tn", "9x1x4:f16:nn:batch=70", "2x3x1:bf16:nt", "7x9x300:tf32:tt",
	} {
		t.Run(key, func(t *testing.T) {
			shape := parseShape(t, key)
			problem := testkit.NewProblem(shape)
			for beta := range 2 {
				problem.ResidualApart = beta != 0
				o := problem.UploadFenced(foreign, stream, -1.5, float32(beta))
				poisoned := testkit.Alloc(t, stream, o.C.Len())
				testkit.OK(t, stream.Copy(poisoned, o.C))

				for _, c := range kernelsFor(shape) {
					if !p.holds(c, shape) {
						continue
					}
					for _, c.splits = range []int{1, 3, 300} {
						kernel, err := p.build(shape, candidates.Candidate{Name: c.String()})
						testkit.OK(t, err)
						run := func() []float32 {
							testkit.OK(t, stream.Copy(o.C, poisoned))
							testkit.OK(t, stream.WithWorkspace(kernel.Workspace, func(workspace device.Buffer) error {
								return kernel.Launch(stream, o, workspace)
							}))
							result, err := problem.Verify(stream, o)
							if err != nil {
								t.Errorf("%v: %v", c, err)
							}
							return result.Values
						}
						if first := run(); c.splits > 1 && !slices.Equal(run(), first) {
							t.Errorf("%v gave other bits the second time", c)
						}
					}
				}
			}
		})
	}
}
