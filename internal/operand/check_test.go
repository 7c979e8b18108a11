package operand

import (
	"flag"
	"math"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/host"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "5000")
	os.Exit(m.Run())
}

// placed is an operand somewhere in an arena.
type placed struct {
	start, size int
	touched     []int // the offset in the arena of each byte of each element
	element     int
}

// place lists an operand's bytes from the shape's fields, with none of package gemm's arithmetic.
func place(t *rapid.T, batch, rows, cols, ld, stride, element int) placed {
	p := placed{start: rapid.SampledFrom([]int{1, 2, 4, 4, 4, 4, 4, 4}).Draw(t, "step") * rapid.IntRange(0, 150).Draw(t, "start"), element: element}
	if ld == 0 {
		ld = cols
	}
	if stride == 0 {
		stride = rows * ld
	}
	for i := range max(batch, 1) * rows * cols * element {
		n := i / element
		at := (n/cols/rows*max(stride, 0)+n/cols%rows*ld+n%cols)*element + i%element
		p.touched, p.size = append(p.touched, p.start+at), max(p.size, at+1)
	}
	p.size = max(0, p.size+rapid.SampledFrom([]int{0, 0, 0, 0, 0, 0, 0, 9, -1}).Draw(t, "spare"))
	return p
}

func (p placed) extent() (from, to int) {
	from, to = math.MaxInt, 0
	for _, at := range p.touched {
		from, to = min(from, at), max(to, at+1)
	}
	return from, to
}

func TestTheValidatorAgreesWithBruteForce(t *testing.T) {
	dev := host.Open()
	arena := testkit.Alloc(t, testkit.Stream(t, dev), 4096)
	verdicts := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(most int) int { return rapid.IntRange(0, most).Draw(t, "n") }
		s := gemm.Shape{
			M: 1 + upTo(2), N: 1 + upTo(2), K: upTo(3), Batch: upTo(3), Type: gemm.BF16, Out: gemm.Type(upTo(1)) * gemm.F32,
			TransA: upTo(1) == 1, TransB: upTo(1) == 1, Epilogue: gemm.Epilogue(upTo(1)),
			LDA: 3 * upTo(2), LDB: 3 * upTo(2), LDC: 3 * upTo(3), StrideA: upTo(9) - 1, StrideB: upTo(9) - 1, StrideC: upTo(12),
		}
		out := 2
		if s.Out == gemm.F32 {
			out = 4
		}
		placeInput := func(rows, cols int, transposed bool, ld, stride int) placed {
			if transposed {
				rows, cols = cols, rows
			}
			return place(t, s.Batch, rows, cols, ld, stride, 2)
		}
		a := placeInput(s.M, s.K, s.TransA, s.LDA, s.StrideA)
		b := placeInput(s.K, s.N, s.TransB, s.LDB, s.StrideB)
		c, bias := place(t, s.Batch, s.M, s.N, s.LDC, s.StrideC, out), placed{element: out}
		if s.Epilogue.HasBias() {
			bias = place(t, 1, 1, s.N, 0, 0, out)
		}

		workspace := placed{element: 1}
		if upTo(3) == 0 {
			workspace = place(t, 1, 1, 1+upTo(40), 0, 0, 1)
			workspace.start, workspace.touched = 128*upTo(4), nil
			for i := range workspace.size {
				workspace.touched = append(workspace.touched, workspace.start+i)
			}
		}

		// A GEMM is safe if it stays in its buffers and writes each byte once, and plain if moreover no
		// two extents interleave. The validator must take all that are plain, and none that is unsafe.
		safe, plain, written := true, s.StrideC == 0 || s.Batch <= 1, map[int]bool{}
		for _, at := range c.touched {
			safe, written[at] = safe && !written[at], true
		}
		fromC, toC := c.extent()
		for i, p := range []placed{c, a, b, bias} {
			from, to := p.extent()
			for _, at := range p.touched {
				safe = safe && at < p.start+p.size && p.start%p.element == 0 && (i == 0 || !written[at])
			}
			plain = plain && (i == 0 || to <= fromC || toC <= from)
		}
		fromW, toW := workspace.extent()
		for _, p := range []placed{c, a, b, bias} {
			from, to := p.extent()
			safe = safe && !slices.ContainsFunc(p.touched, func(at int) bool { return fromW <= at && at < toW })
			plain = plain && (to <= fromW || toW <= from)
		}
		safe = safe && (workspace.size == 0 || workspace.start%device.Alignment == 0)
		buffer := func(p placed) device.Buffer { return arena.Slice(p.start, p.start+p.size) }
		err := s.Validate()
		if err == nil {
			err = NewChecker(s).Check(dev, &device.Operands{A: buffer(a), B: buffer(b), C: buffer(c), Bias: buffer(bias), Workspace: buffer(workspace)})
		}
		verdicts[err == nil]++
		if err == nil && !safe || err != nil && safe && plain {
			t.Fatalf("%+v is safe: %t, plain: %t, and the verdict is %v", s, safe, plain, err)
		}
	})
	if min(verdicts[true], verdicts[false]) < (verdicts[true]+verdicts[false])/16 {
		t.Errorf("the cases are one-sided: %v", verdicts)
	}
}

func TestAnExtentThatWrapsIsRefused(t *testing.T) {
	testkit.Is(t, device.Borrow(math.MaxUint-7, 16).Holds(host.Open(), "A", 16), device.ErrInvalidOperand, "8 bytes past the last address")
}
