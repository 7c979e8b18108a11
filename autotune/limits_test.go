package autotune

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/element"
	"github.com/gemmtune/gemmtune/internal/testkit"
	"github.com/gemmtune/gemmtune/sm"
)

// checkLarge checks every element of every candidate, on shapes too large for the host to compute.
func checkLarge(t *testing.T, keys ...string) {
	e := openAllTiers(t, testkit.OpenGPU(t))
	for _, key := range keys {
		t.Run(key, func(t *testing.T) {
			shape, err := gemm.Parse(key)
			ok(t, err)
			verdicts, err := e.Check(t.Context(), shape)
			if errors.Is(err, device.ErrOutOfMemory) || errors.Is(err, device.ErrTooBig) {
				t.Skip(err)
			}
			ok(t, err)
			isCUTLASS := func(v Verdict) bool { return strings.HasPrefix(v.Candidate, "cutlass/") }
			if len(verdicts) == 0 || e.Features().Tier != sm.Fallback && !slices.ContainsFunc(verdicts, isCUTLASS) {
				t.Errorf("only %v were checked", verdicts)
			}
			for _, v := range verdicts {
				if v.Err != nil {
					t.Errorf("%s: %v", v.Candidate, v.Err)
				}
			}
		})
	}
}

func TestOperandsOfOver2To31Elements(t *testing.T) {
	checkLarge(t,
		"2100000x8x1032:nt", "8x2100000x1032:nt", "2100000x8x1032:f16:tn", "8x2100000x1032:f32:nn", // A or B
		"46400x46400x8:nn",        // C
		"64x8x4096:nt:batch=8200", // by batch
	)
}

func TestNoDimensionMeetsAGridLimit(t *testing.T) {
	// A grid's second and third sides end at 65,535 blocks, which is 16.8 million rows of the largest tile.
	checkLarge(t,
		"8x8x8:nt:batch=70000", "8x8x8:f16:tn:batch=70000", "3x5x7:f32:batch=70000",
		"17000000x8x8:nt", "8x17000000x8:nt", "17000000x1x3:f32", "8x8x2000000:nt",
	)
}

// The GPU's reference might share a kernel's mistake, so this test uses matrices that are small enough for the host
// to multiply. It spreads their rows, or their batch, over more than 2^31 elements.
func TestOffsetsBeyond2To31MatchFP64(t *testing.T) {
	gpu := testkit.OpenGPU(t)
	e := openAllTiers(t, gpu)
	hugeStride := func(steps int) int { return (1<<31/(steps-2) + 8) &^ 7 }
	for _, key := range []string{
		"24x40x56:nt", "24x40x56:f16:tn", "24x40x56:f32:nn",
		"24x40x56:nt:batch=4", "24x40x56:f32:tn:batch=4",
	} {
		t.Run(key, func(t *testing.T) {
			packed, err := gemm.Parse(key)
			ok(t, err)
			far := packed
			if packed.Batch > 1 {
				far.StrideA = hugeStride(far.Batch)
				far.StrideB = hugeStride(far.Batch)
				far.StrideC = hugeStride(far.Batch)
			} else {
				far.LDA = hugeStride(far.A().Rows)
				far.LDB = hugeStride(far.B().Rows)
				far.LDC = hugeStride(far.M)
			}
			stream := testkit.Stream(t, gpu)
			problem := testkit.NewProblem(packed)
			near := problem.Upload(t, stream, 0, 1, 1)
			operands := near
			operands.A = allocOrSkip(t, stream, far.A())
			operands.B = allocOrSkip(t, stream, far.B())
			operands.C = allocOrSkip(t, stream, far.C())
			scatter(t, stream, operands.A, far.A(), problem.A)
			scatter(t, stream, operands.B, far.B(), problem.B)
			for name, kernel := range kernelsFor(t, e, far) {
				scatter(t, stream, operands.C, far.C(), problem.C)
				ok(t, launch(kernel, stream, operands))
				ok(t, stream.Upload(near.C, gather(t, stream, operands.C, far.C())))
				if _, err := problem.Verify(stream, near); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
		})
	}
}

func allocOrSkip(t *testing.T, stream *device.Stream, l gemm.Layout) device.Buffer {
	buffer, err := stream.Alloc(l.Bytes())
	if errors.Is(err, device.ErrOutOfMemory) || errors.Is(err, device.ErrTooBig) {
		t.Skip(err)
	}
	ok(t, err)
	t.Cleanup(func() { ok(t, errors.Join(stream.Free(buffer), stream.Trim())) })
	return buffer
}

// row returns the memory of a row, counted through the whole batch.
func row(b device.Buffer, l gemm.Layout, i int) device.Buffer {
	start := i/l.Rows*l.Stride + i%l.Rows*l.LD
	return b.Slice(start*l.Type.Size(), (start+l.Cols)*l.Type.Size())
}

func scatter(t *testing.T, stream *device.Stream, b device.Buffer, l gemm.Layout, packed []float32) {
	data := make([]byte, l.Cols*l.Type.Size())
	for i := range l.Batch * l.Rows {
		for col := range l.Cols {
			element.Store(l.Type, data, col, packed[i*l.Cols+col])
		}
		ok(t, stream.Upload(row(b, l, i), data))
	}
}

func gather(t *testing.T, stream *device.Stream, b device.Buffer, l gemm.Layout) (packed []byte) {
	data := make([]byte, l.Cols*l.Type.Size())
	for i := range l.Batch * l.Rows {
		ok(t, stream.Download(data, row(b, l, i)))
		packed = append(packed, data...)
	}
	return packed
}

func TestConcurrentRunsKeepTheirOwnBiasAndWorkspace(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		shape := gemm.Shape{M: 8, N: 64, K: 8192, Type: gemm.BF16, TransB: true, Epilogue: gemm.Bias}
		streams := []*device.Stream{testkit.Stream(t, dev), testkit.Stream(t, dev)}
		var problems [4]*testkit.Problem
		var operands [4]device.Operands
		for i := range problems {
			// Both the bias and the partial sums differ between runs.
			problems[i] = testkit.NewProblem(shape)
			problems[i].Bias[0] = float32(64 * i)
			problems[i].ScaleA(float32(int(1) << i))
			operands[i] = problems[i].Upload(t, streams[i%2], 0, 1, 0)
		}
		withWorkspace := 0
		for name, kernel := range kernelsFor(t, openAllTiers(t, dev), shape) {
			withWorkspace += min(kernel.Workspace, 1)
			var wg sync.WaitGroup
			for i, problem := range problems {
				wg.Go(func() {
					for range 5 {
						stream := streams[i%2]
						err := errors.Join(stream.Fill(operands[i].C, 0xff), launch(kernel, stream, operands[i]))
						if _, wrong := problem.Verify(stream, operands[i]); err != nil || wrong != nil {
							t.Errorf("%s: %v", name, errors.Join(err, wrong))
						}
					}
				})
			}
			wg.Wait()
		}
		if withWorkspace == 0 && dev.Info().Address != device.Host {
			t.Error("no candidate used a workspace")
		}
	})
}

func TestEachStreamHasAnAlignedWorkspaceOfItsOwn(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		seen := map[uintptr]bool{}
		for _, stream := range []*device.Stream{testkit.Stream(t, dev), testkit.Stream(t, dev)} {
			ok(t, stream.WithWorkspace(1001, func(b device.Buffer) error {
				if b.Addr()%256 != 0 || seen[b.Addr()] {
					t.Errorf("a workspace is at %#x, beside %v", b.Addr(), seen)
				}
				seen[b.Addr()] = true
				return nil
			}))
		}
	})
}
