package realign

import (
	"flag"
	"os"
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

// copyOnHost is a [copyFunc] that does on the host what realign.cu does on a GPU.
func copyOnHost(_ *device.Stream, moves []move) error {
	for _, m := range moves {
		for batch := range m.toLayout.Batch {
			for row := range m.toLayout.Rows {
				destination := rowBytes(m.to, m.toLayout, batch, row)
				clear(destination)
				if row < m.fromLayout.Rows {
					copy(destination, rowBytes(m.from, m.fromLayout, batch, row))
				}
			}
		}
	}
	return nil
}

// rowBytes returns one row of a matrix in host memory.
func rowBytes(b device.Buffer, l gemm.Layout, batch, row int) []byte {
	start := (batch*l.Stride + row*l.LD) * l.Type.Size()
	return b.Bytes()[start:][:l.Cols*l.Type.Size()]
}

// alignedOnly is an inner family that stands in for a GPU's fast kernels. It runs the first CPU candidate, but
// only on rows that start on 16 bytes.
type alignedOnly struct {
	cpu              family.Provider
	needsAlignedEnds bool // the rows must also end on 16 bytes
}

func (alignedOnly) Name() string    { return "cpu" }
func (alignedOnly) Version() string { return "1" }

func (alignedOnly) OfferAnyAlignment(gemm.Shape) ([]candidates.Candidate, error) { return nil, nil }

func (a alignedOnly) Offer(s gemm.Shape) ([]candidates.Candidate, error) {
	for _, l := range []gemm.Layout{s.A(), s.B(), s.C()} {
		startsAligned := (l.LD|l.Stride)*l.Type.Size()%16 == 0
		endsAligned := l.Cols*l.Type.Size()%16 == 0
		if !startsAligned || a.needsAlignedEnds && !endsAligned {
			return nil, nil
		}
	}
	offers, err := a.cpu.Offer(s)
	return offers[:1], err
}

func (a alignedOnly) Build(s gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	if offers, _ := a.Offer(s); len(offers) == 0 {
		return candidates.Kernel{}, candidates.ErrUnsupported
	}
	k, err := a.cpu.Build(s, c)
	launch := k.Launch
	k.Launch = func(stream *device.Stream, o device.Operands, workspace device.Buffer) error {
		if o.Alignment() < 16 {
			return candidates.ErrRefused
		}
		return launch(stream, o, workspace)
	}
	return k, err
}

// hostProvider returns the family on the host device, with [alignedOnly] as its only inner family.
func hostProvider(scratchLimit int, needsAlignedEnds bool) *provider {
	onCPU, _ := cpu.Spec.Open(family.Config{}) // it cannot fail
	inner := alignedOnly{cpu: onCPU, needsAlignedEnds: needsAlignedEnds}
	return &provider{copy: copyOnHost, innerFamilies: []family.Opened{inner}, scratchLimit: scratchLimit}
}

// drawShape returns a small random shape, whose leading dimensions and batch strides are often misaligned.
func drawShape(t *rapid.T) gemm.Shape {
	upTo := func(most int) int { return rapid.IntRange(0, most).Draw(t, "n") }
	oneOf := func(values ...int) int { return values[upTo(len(values)-1)] }
	s := gemm.Shape{
		M:        1 + upTo(40),
		N:        1 + upTo(40),
		K:        1 + upTo(20),
		Batch:    1 + upTo(3),
		Type:     gemm.Type(1 + upTo(2)),
		Out:      gemm.Type(upTo(1)) * gemm.F32, // the default type, or FP32
		TransA:   upTo(1) == 1,
		TransB:   upTo(1) == 1,
		Epilogue: gemm.Epilogue(upTo(2)),
	}

	const packed = 0
	drawLD := func(l gemm.Layout) int { return oneOf(packed, l.Cols+1, roundUp(l.Cols, 8)) }
	s.LDA = drawLD(s.A())
	s.LDB = drawLD(s.B())
	s.LDC = drawLD(s.C())

	s.StrideA = oneOf(packed, s.A().Stride+3, gemm.Broadcast)
	s.StrideB = oneOf(packed, s.B().Stride+3, gemm.Broadcast)
	s.StrideC = oneOf(packed, s.C().Stride+3)
	return s.Canonical()
}

func TestEveryOfferIsCorrectAndWithinTheScratchLimit(t *testing.T) {
	stream := testkit.Stream(t, host.Open())
	casesInMode := map[mode]int{}
	casesCutAlong := map[axis]int{}

	rapid.Check(t, func(r *rapid.T) {
		shape := drawShape(r)
		limit := 1 << rapid.IntRange(11, 15).Draw(r, "limit")
		p := hostProvider(limit, rapid.Bool().Draw(r, "needsAlignedEnds"))
		modes := rapid.SampledFrom([][]mode{{alignRowStarts, alignRowEnds}, {copyEverything}}).Draw(r, "modes")
		offers, err := p.offer(shape, modes...)
		ok(t, err)

		for _, offer := range offers {
			if offer.Declined != "" {
				continue
			}
			k, err := p.build(shape, offer)
			ok(t, err)

			const alpha = -1.5
			beta := float32(rapid.IntRange(0, 1).Draw(r, "beta"))
			problem := testkit.NewProblem(shape)
			workspace := testkit.Alloc(t, stream, k.Workspace)
			o := problem.Upload(t, stream, max(k.Alignment, 1), alpha, beta)
			ok(t, stream.Fill(workspace, 0xff)) // NaNs, which would show if padding were left unwritten

			err = k.Launch(stream, o, workspace)
			if err == nil {
				_, err = problem.Verify(stream, o)
			}
			if err != nil || k.Workspace > limit {
				r.Fatalf("%v as %s, in %d bytes: %v", shape, offer.Name, k.Workspace, err)
			}

			s, err := parseScheme(offer.Name, shape, limit)
			ok(t, err)
			casesInMode[s.mode]++
			for a := range axisCount {
				if s.piecesAlong(a) > 1 {
					casesCutAlong[a]++
				}
			}
		}
	})

	minCases := 10
	if testing.Short() { // rapid then runs a fifth of the cases
		minCases = 2
	}
	for _, m := range []mode{"starts", "ends", "every"} {
		if casesInMode[m] < minCases {
			t.Errorf("only %d cases were in the mode %s", casesInMode[m], m)
		}
	}
	for a, name := range map[axis]string{axisBatch: "the batch", axisM: "M", axisN: "N"} {
		if casesCutAlong[a] < minCases {
			t.Errorf("only %d cases were cut along %s", casesCutAlong[a], name)
		}
	}
}

func parseShape(t *testing.T, key string) gemm.Shape {
	t.Helper()
	shape, err := gemm.Parse(key)
	ok(t, err)
	return shape.Canonical()
}

func TestAModeCopiesOnlyTheOperandsThatNeedIt(t *testing.T) {
	const a, b, bias, c = operand.A, operand.B, operand.Bias, operand.C
	type copied = [operand.Count]bool
	for key, want := range map[string]struct{ starts, ends copied }{
		"64x64x64:nt":               {},
		"64x1001x64:nt":             {starts: copied{c: true}, ends: copied{b: true, c: true}},
		"64x64x1001:nn":             {starts: copied{a: true}, ends: copied{a: true, b: true}},
		"61x64x1001:nt:lda=1008":    {starts: copied{b: true}, ends: copied{a: true, b: true}},
		"64x64x1001:tn":             {},
		"8x9x8:nt:epilogue=bias":    {starts: copied{c: true}, ends: copied{b: true, bias: true, c: true}},
		"8x8x8:batch=2:stride_a=65": {starts: copied{a: true}, ends: copied{a: true}},
	} {
		shape := parseShape(t, key)
		if got := alignRowStarts.copies(shape); got != want.starts {
			t.Errorf("%s: aligning the rows' starts copies %v, want %v", key, got, want.starts)
		}
		if got := alignRowEnds.copies(shape); got != want.ends {
			t.Errorf("%s: aligning the rows' ends copies %v, want %v", key, got, want.ends)
		}
	}
}

// watched is an inner family that shows the operands of each launch to a function, and launches nothing.
type watched struct {
	alignedOnly
	see func(device.Operands)
}

func (w watched) Build(s gemm.Shape, c candidates.Candidate) (candidates.Kernel, error) {
	k, err := w.alignedOnly.Build(s, c)
	k.Launch = func(_ *device.Stream, o device.Operands, _ device.Buffer) error {
		w.see(o)
		return nil
	}
	return k, err
}

func TestACopyOfBIsNeverCalledConstant(t *testing.T) {
	stream := testkit.Stream(t, host.Open())
	for key, want := range map[string]bool{"8x8x7:bf16:nt": false, "8x7x8:bf16:nt": true} {
		var got []bool
		p := hostProvider(1<<20, false)
		p.innerFamilies[0] = watched{p.innerFamilies[0].(alignedOnly), func(o device.Operands) { got = append(got, o.ConstantB) }}
		shape := parseShape(t, key)
		offers, err := p.offer(shape, alignRowStarts)
		ok(t, err)
		k, err := p.build(shape, offers[0])
		ok(t, err)

		o := testkit.NewProblem(shape).Upload(t, stream, 16, 1, 0)
		o.ConstantB = true
		ok(t, k.Launch(stream, o, testkit.Alloc(t, stream, k.Workspace)))
		if len(got) != 1 || got[0] != want {
			t.Errorf("%s: the inner kernel's ConstantB was %v, want %t", key, got, want)
		}
	}
}

func TestAHugeOperandIsCutIntoAFewEvenPieces(t *testing.T) {
	shape := parseShape(t, "20000x1024x40001:nn")
	want := extent{axisBatch: 1, axisM: 5120, axisN: 1024}
	if s, fits := fit(alignRowStarts, shape, maxScratch); !fits || s.piece != want {
		t.Errorf("got %v, want pieces of %v", s, want)
	}
	if s, fits := fit(alignRowStarts, shape, 1<<20); fits {
		t.Errorf("%v fits 1 MiB in %d pieces, want no scheme", s, s.pieceCount())
	}
}

func TestAnInvalidStoredNameIsUnsupported(t *testing.T) {
	p := hostProvider(maxScratch, false)
	for _, name := range []string{
		"",
		"sideways+cpu:x",       // an unknown mode
		"starts_1x12x99+cpu:x", // M is not cut at whole vectors
		"starts_1x0x99+cpu:x",  // empty pieces
		"starts_0x8x99+cpu:x",
		"starts_1x8+cpu:x", // a side is missing
		"starts+gone:x",    // an unknown family
	} {
		_, err := p.build(parseShape(t, "99x99x99"), candidates.Candidate{Name: name})
		testkit.Is(t, err, candidates.ErrUnsupported)
	}
}

func TestOneLaunchCanCopyEveryOperand(t *testing.T) {
	for _, elementType := range Spec.Accepts.Types {
		moves := 0
		for _, copied := range copyEverything.copies(gemm.Shape{M: 1, N: 1, K: 1, Type: elementType, Epilogue: gemm.Bias}) {
			if copied {
				moves++
			}
		}
		if moves > maxMovesPerLaunch {
			t.Errorf("realign.cu makes %d copies, and %v has %d operands", maxMovesPerLaunch, elementType, moves)
		}
	}
}
