package hopper

import (
	"errors"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

// fewSMs makes persistent blocks take several jobs each, even on a small shape.
const fewSMs = 2

func openProvider(t testing.TB) (provider, *device.Stream) {
	gpu := testkit.OpenGPU(t)
	if c := gpu.Properties().Capability; c != hopper {
		t.Skipf("compute capability %v is not Hopper", c)
	}
	p := newProvider(gpu)
	p.multiprocessors = fewSMs
	t.Cleanup(func() { testkit.OK(t, p.close()) })
	return p, testkit.Stream(t, gpu)
}

func launcher(t testing.TB, p provider, shape gemm.Shape, c choice) candidates.LaunchFunc {
	launch, err := p.launcher(shape, c)
	testkit.OK(t, err)
	return launch
}

// A race and "tune check" try only the promising choices for a shape, so this is what covers the others.
// A choice's bits depend only on how it splits K.
func TestEveryChoiceMatchesFP64AndThoseThatSplitAlikeAgree(t *testing.T) {
	p, stream := openProvider(t)
	for _, test := range []struct {
		key         string
		alpha, beta float32
	}{
		{"260x392x272:e4m3:nt:scale_a=1x128:scale_b=128x128:epilogue=bias", -1.5, 0},
		{"13x200x1168:e4m3:nt:scale_a=1x128:scale_b=128x128", 1, 0},
		{"70x136x144:e4m3:nt:scale_a=row:scale_b=row:out=f16:batch=2:stride_a=broadcast:ldc=144", 1, 0},
		{"139x135x135:e4m3:nt:scale_a=row:scale_b=128x128:lda=144:ldb=160:epilogue=bias_gelu", 0.5, 1.25},
		{"70x134x528:e5m2:nt:type_b=e4m3:scale_b=row:out=f32:ldc=136:batch=2:stride_b=broadcast:epilogue=relu", 1, 1},
		{"1100x72x144:e4m3:nt:scale_a=1x128:scale_b=row:batch=2", 1, 0}, // more than a panel of tokens
		{"70x136x2448:e4m3:nt", 1, 0},
		{"140x264x584:bf16:nt:epilogue=bias", 1, 0},
		{"1100x72x72:f16:nt:batch=2:stride_b=broadcast", -2, 0},
		{"13x135x1163:f16:nt:lda=1168:ldb=1176:epilogue=bias_relu", 1, 0.5},
		{"70x132x264:bf16:nt:out=f32", 1, 0},
		{"9x72x272:e4m3:nt:type_b=e5m2:batch=3", 1, 0},
		{"9x72x272:e5m2:nt:scale_a=1x128:batch=3", 1, 0},

		{"13x200x1168:e4m3:nt:scale_a=1x128:scale_b=128x128:groups=40", 1, 0},
		{"700x264x272:e4m3:nt:scale_a=1x128:scale_b=128x128:groups=3:epilogue=bias", -1.5, 0},
		{"150x135x144:e4m3:nt:scale_a=row:scale_b=row:groups=5:epilogue=bias_gelu", 0.5, 1.25},
		{"90x72x144:e5m2:nt:type_b=e4m3:out=f32:groups=1024", 1, 0},
		{"150x72x144:e5m2:nt:scale_a=1x128:groups=2", 1, 0},
		{"2600x72x72:f16:nt:groups=2", 1, 0}, // a group has more than a panel of tokens
		{"300x264x584:bf16:nt:groups=6:ldc=272:epilogue=bias", 1, 0},
		{"300x328x200:bf16:nn:groups=5", 1, 0},
		{"21x135x523:f16:nn:groups=7:lda=528:ldb=144:epilogue=bias", 2, 1},
		{"200x328x500:bf16:tn:groups=7", 1, 0},
		{"131x70x90:f16:tn:out=f32:groups=3:lda=136:ldb=72:epilogue=bias", 1, 1},

		{"270x328x136:bf16:nt:epilogue=bias_silu", 1, 0.5},
		{"270x264x144:e4m3:nt:scale_a=row:out=f16:batch=2:epilogue=gelu", 1, -1},
		{"300x264x136:bf16:nt:groups=6", 1, 1},
		{"270x656x264:bf16:nt:epilogue=bias_swiglu", -1.5, 0},
		{"13x266x584:f16:nt:batch=2:epilogue=bias_swiglu", 1, 0},
		{"270x768x272:e4m3:nt:scale_a=1x128:scale_b=128x128:epilogue=swiglu", 1, 0},
		{"70x448x1168:e4m3:nt:scale_a=1x128:scale_b=128x128:out=f32:epilogue=swiglu", 1, 0},
		{"300x336x144:e4m3:nt:scale_a=row:scale_b=row:groups=5:epilogue=bias_swiglu", 1, 0},
		{"150x512x272:e4m3:nt:scale_a=1x128:scale_b=128x128:groups=3:epilogue=swiglu", 1, 0},
		{"300x528x136:bf16:nt:groups=6:epilogue=bias_swiglu", 1, 0},

		{"139x331x72:bf16:nt:epilogue=bias", 1, 0}, // C is unaligned
		{"13x331x144:e4m3:nt:out=f16:groups=3:ldc=333:epilogue=relu", 1, 0},
		{"1096x264x127:bf16:nn:epilogue=bias", 1, 1}, // A is interleaved
		{"8x136x65:f16:nn:lda=70:ldc=137", -1.5, 0},
		{"72x136x77:bf16:nn:batch=8:lda=616:stride_a=77:stride_b=broadcast", 1, 0}, // and so is the caller's own batch
	} {
		t.Run(test.key, func(t *testing.T) {
			shape := parse(t, test.key)
			problem := testkit.NewProblem(shape)
			bySplits := map[int][]float32{}
			for i, c := range rankedChoices(shape, fewSMs) {
				c.pdl = i%2 == 0
				problem.ResidualApart = i%4 < 2 && test.beta != 0
				operands := problem.Upload(t, stream, vectorBytes, test.alpha, test.beta)
				operands.ConstantB = i%3 == 0
				testkit.OK(t, errors.Join(stream.Sync(), launcher(t, p, shape, c)(stream, operands, device.Buffer{})))

				result, err := problem.Verify(stream, operands)
				switch earlier, seen := bySplits[c.splits]; {
				case err != nil:
					t.Errorf("%v: %v", c, err)
				case !seen:
					bySplits[c.splits] = result.Values
				case !slices.Equal(result.Values, earlier):
					t.Errorf("%v gives other bits than an earlier choice with as many splits", c)
				}
			}
		})
	}
}

func TestUnalignedRowsAreNotTouchedPastTheirOperandsEnd(t *testing.T) {
	p, stream := openProvider(t)
	foreign := testkit.Foreign{T: t, GPU: p.gpu}
	for _, key := range []string{"136x331x72:bf16:nt", "8x331x72:f16:nt", "136x264x127:bf16:nn", "8192x8x131:f16:nn"} {
		shape := parse(t, key)
		problem := testkit.NewProblem(shape)
		for _, c := range rankedChoices(shape, fewSMs) {
			operands := problem.UploadFenced(foreign, stream, 1, 0)
			testkit.OK(t, launcher(t, p, shape, c)(stream, operands, device.Buffer{}))
			if _, err := problem.Verify(stream, operands); err != nil {
				t.Errorf("%s: %v: %v", key, c, err)
			}
		}
	}
}

// The first GEMM's output is one input of the second. If the second read that input before its PDL wait, it would
// find the NaN that was there before.
func TestPDLWaitsForEveryInputThatIsNotConstant(t *testing.T) {
	p, stream := openProvider(t)
	spin := testkit.SpinKernel(t, p.gpu)
	// With zero inputs, the first GEMM copies its bias to C. Its K is long, so that it does so late. The bytes of a
	// finite input of any type are finite as FP32 too, so they survive the copy.
	writer := parse(t, "1x4096x32768:e4m3:nt:out=f32:epilogue=bias")
	zeros := testkit.Alloc(t, stream, writer.B().Bytes())
	original := testkit.Alloc(t, stream, writer.C().Bytes())
	written := testkit.Alloc(t, stream, writer.C().Bytes())
	testkit.OK(t, stream.Fill(zeros, 0))
	write := launcher(t, p, writer, choice{tile: tiles[0], splits: 1, blocksPerSM: 2})

	dense := parse(t, "8x64x256:e4m3:nt:scale_a=1x128:scale_b=row:epilogue=bias")
	grouped := parse(t, "8x32x256:e4m3:nt:scale_a=1x128:scale_b=row:groups=2:epilogue=bias")
	runAfterWriting := func(reader gemm.Shape, input int, constantB bool) error {
		problem := testkit.NewProblem(reader)
		read := launcher(t, p, reader, choice{tile: tiles[0], splits: 1, blocksPerSM: 2, pdl: true})
		problem.ResidualApart = input != operand.C
		o := problem.Upload(t, stream, 0, 1, 1)
		o.ConstantB = constantB
		buffer := operand.Buffers(&o)[input]
		testkit.OK(t, errors.Join(stream.Fill(original, 0), stream.Copy(original, *buffer), stream.Fill(written, 0xff), stream.Sync()))
		*buffer = written.Slice(0, buffer.Len())

		writerOperands := device.Operands{A: zeros, B: zeros, ScaleA: zeros, ScaleB: zeros, Bias: original, C: written}
		release := testkit.Hold(t, spin, stream) // so that the reader is queued before the writer starts
		testkit.OK(t, errors.Join(write(stream, writerOperands, device.Buffer{}), read(stream, o, device.Buffer{})))
		release()
		_, err := problem.Verify(stream, o)
		return err
	}

	for _, reader := range []gemm.Shape{dense, grouped} {
		for input, o := range operand.Table {
			if err := runAfterWriting(reader, input, input != operand.B); err != nil {
				t.Errorf("%v, when the previous kernel writes %s: %v", reader, o.Name, err)
			}
		}
	}
	if runAfterWriting(dense, operand.B, true) == nil {
		t.Error("a B that was falsely called constant was not read early, so the test shows nothing")
	}
}
