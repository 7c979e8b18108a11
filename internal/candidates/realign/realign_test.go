package realign

import (
	"flag"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/candidates/cpu"
	"github.com/gemmtune/gemmtune/internal/candidates/family"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/operand"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var ok = testkit.OK

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "400")
	os.Exit(m.Run())
}

// copyOnHost does as realign.cu, a byte at a time.
func copyOnHost(_ *device.Stream, moves []move) error {
	for _, m := range moves {
		from, to, size := m.fromLayout, m.toLayout, m.toLayout.Type.Size()
		for line := range to.Batch * to.Rows {
			batch, row := line/to.Rows, line%to.Rows
			target := m.to.Bytes()[(batch*to.Stride+row*to.LD)*size:][:to.Cols*size]
			if clear(target); row < from.Rows {
				copy(target, m.from.Bytes()[(batch*from.Stride+row*from.LD)*size:][:from.Cols*size])
			}
		}
	}
	return nil
}

// picky is the CPU's family, but refuses rows that do not start aligned, or with wholeRows do not end so.
type picky struct {
	cpu       family.Provider
	wholeRows bool
}

func (picky) Name() string    { return "cpu" }
func (picky) Version() string { return "1" }

func (p picky) Offer(s gemm.Shape) ([]candidates.Candidate, error) {
	for _, l := range []gemm.Layout{s.A(), s.B(), s.C()} {
		if (l.LD|l.Stride)*l.Type.Size()%16 != 0 || p.wholeRows && l.Cols*l.Type.Size()%16 != 0 {
			return nil, nil
		}
	}
	offers, err := p.cpu.Offer(s)
	return offers[:1], err
}

func (p picky) Build(s gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	if offers, _ := p.Offer(s); len(offers) == 0 {
		return candidates.Kernel{}, candidates.ErrUnsupported
	}
	k, err := p.cpu.Build(s, c)
	launch := k.Launch
	k.Launch = func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		if o.Alignment() < 16 {
			return candidates.ErrRefused
		}
		return launch(stream, o, workspace)
	}
	return k, err
}

func onHost(limit int, wholeRows bool) *provider {
	onCPU, _ := cpu.Spec.Open(family.Config{}) // it cannot fail
	return &provider{copy: copyOnHost, inner: []candidates.Family{picky{onCPU, wholeRows}}, limit: limit}
}

func drawShape(t *rapid.T) gemm.Shape {
	upTo := func(most int) int { return rapid.IntRange(0, most).Draw(t, "n") }
	s := gemm.Shape{
		M: 1 + upTo(40), N: 1 + upTo(40), K: 1 + upTo(20), Batch: 1 + upTo(3), Type: gemm.Type(1 + upTo(2)), Out: gemm.Type(upTo(1)) * gemm.F32,
		TransA: upTo(1) == 1, TransB: upTo(1) == 1, Epilogue: gemm.Epilogue(upTo(2)),
	}
	ld := func(l gemm.Layout) int { return []int{0, l.Cols + 1, roundUp(l.Cols, 8)}[upTo(2)] }
	s.LDA, s.LDB, s.LDC = ld(s.A()), ld(s.B()), ld(s.C())
	stride := func(l gemm.Layout, most int) int { return []int{0, l.Stride + 3, gemm.Broadcast}[upTo(most)] }
	s.StrideA, s.StrideB, s.StrideC = stride(s.A(), 2), stride(s.B(), 2), stride(s.C(), 1)
	return s.Canonical()
}

func TestAnyShapeIsRightInAnyPiecesWithinItsLimit(t *testing.T) {
	stream, met := testkit.Stream(t, host.Open()), map[string]int{}
	rapid.Check(t, func(r *rapid.T) {
		shape, f := drawShape(r), onHost(1<<rapid.IntRange(11, 15).Draw(r, "limit"), rapid.Bool().Draw(r, "wholeRows"))
		offers, err := f.offer(shape, rapid.SampledFrom([][]mode{{starts, ends}, {every}}).Draw(r, "modes")...)
		ok(t, err)
		for _, offer := range slices.DeleteFunc(offers, func(c candidates.Candidate) bool { return c.Declined != "" }) {
			k, err := f.build(shape, offer)
			ok(t, err)
			problem, workspace := testkit.NewProblem(shape), testkit.Alloc(t, stream, k.Workspace)
			o := problem.Upload(t, stream, max(k.Alignment, 1), -1.5, float32(rapid.IntRange(0, 1).Draw(r, "beta")))
			ok(t, stream.Fill(workspace, 0xff))
			if err = k.Launch(stream, o, workspace); err == nil {
				_, err = problem.Verify(stream, o)
			}
			if err != nil || k.Workspace > f.limit {
				r.Fatalf("%v as %s, in %d bytes: %v", shape, offer.Name, k.Workspace, err)
			}
			s, _ := f.parse(shape, offer.Name)
			met[string(s.mode)]++
			for axis, name := range []string{"batch", "m", "n"} {
				met[name] += min(extentOf(shape)[axis]-s.piece[axis], 1)
			}
		}
	})
	for _, kind := range []string{"starts", "ends", "every", "batch", "m", "n"} {
		if met[kind] < 10 {
			t.Errorf("too few cases of %s: %v", kind, met)
		}
	}
}

func parseShape(t *testing.T, key string) gemm.Shape {
	shape, err := gemm.Parse(key)
	ok(t, err)
	return shape.Canonical()
}

func TestOnlyWhatNeedsItIsCopied(t *testing.T) {
	const a, b, bias, c = operand.A, operand.B, operand.Bias, operand.C
	for key, want := range map[string][2][operand.Count]bool{
		"64x64x64:nt":               {},
		"64x1001x64:nt":             {{c: true}, {b: true, c: true}},
		"64x64x1001:nn":             {{a: true}, {a: true, b: true}},
		"61x64x1001:nt:lda=1008":    {{b: true}, {a: true, b: true}},
		"64x64x1001:tn":             {},
		"8x9x8:nt:epilogue=bias":    {{c: true}, {b: true, bias: true, c: true}},
		"8x8x8:batch=2:stride_a=65": {{a: true}, {a: true}},
	} {
		for i, m := range []mode{starts, ends} {
			if got := (scheme{mode: m, shape: parseShape(t, key)}).copied(); got != want[i] {
				t.Errorf("%s, %s: got %v", key, m, got)
			}
		}
	}
}

func TestAHugeOperandGoesInAFewEvenPieces(t *testing.T) {
	s, found := fit(starts, parseShape(t, "20000x1024x40001:nn"), maxScratch)
	if !found || s.piece != (extent{1, 5120, 1024}) {
		t.Errorf("got %v", s)
	}
	if s, found = fit(starts, s.shape, 1<<20); found {
		t.Errorf("%v has %d pieces", s, s.count())
	}
}

func TestAStoredNameIsNotTrusted(t *testing.T) {
	for _, name := range []string{"", "sideways+cpu:x", "starts_1x12x99+cpu:x", "starts_1x0x99+cpu:x", "starts_0x8x99+cpu:x", "starts_1x8+cpu:x", "starts+gone:x"} {
		_, err := onHost(maxScratch, false).build(parseShape(t, "99x99x99"), candidates.Candidate{Name: name})
		testkit.Is(t, err, candidates.ErrUnsupported)
	}
}

func TestOneLaunchCanCopyEveryOperand(t *testing.T) {
	if maxMoves < operand.Count {
		t.Errorf("realign.cu makes %d copies, and there are %d operands", maxMoves, operand.Count)
	}
}
