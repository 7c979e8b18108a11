package quantize

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/operand"
)

const h100SMs = 132

// jobAtZero returns a job whose buffers all start at the address zero, so that an address in a launch is an offset.
func jobAtZero(s gemm.Shape, which int) Job {
	return NewJob(s, which, &device.Operands{}, device.Buffer{}, gemm.BF16)
}

func TestTheUsualOperandsAreReadOnceWithWideLoads(t *testing.T) {
	for _, rows := range []int{1, 64, 8192} {
		for _, k := range []int{128, 4096, 7168, 28672} {
			s := gemm.Shape{M: rows, N: rows, K: k, Type: gemm.E4M3, TransB: true}
			for _, pair := range [][2]gemm.Scaling{{gemm.PerRow, gemm.PerRow}, {gemm.Block1x128, gemm.Block128x128}} {
				s.ScaleA, s.ScaleB = pair[0], pair[1]
				for _, which := range []int{operand.A, operand.B} {
					j := jobAtZero(s, which)
					tiles := chooseTiling(j.view, h100SMs)
					if launches := j.launches(tiles, maxLaunchThreads); !tiles.onePass || len(launches) != 1 || !launches[0].aligned {
						t.Errorf("%s of %v has %+v and %+v", j.values.name, s, tiles, launches)
					}
				}
			}
		}
	}
}

func TestFewRowsGetMoreThreadsForEachTile(t *testing.T) {
	for rows, want := range map[int]int{1: 16, 64: 16, 8192: 4} {
		j := jobAtZero(gemm.Shape{M: rows, N: 1, K: 4096, Type: gemm.E4M3, ScaleA: gemm.Block1x128}, operand.A)
		if got := chooseTiling(j.view, h100SMs).team; got != want {
			t.Errorf("%d rows have teams of %d, and should have %d", rows, got, want)
		}
	}
}

func randomShape(random *rand.Rand) gemm.Shape {
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	s := gemm.Shape{
		M: pick(1, 2, 9, 130), K: pick(1, 8, 100, 264), Batch: pick(1, 1, 3), Type: gemm.E4M3,
		TransA: pick(0, 1) == 1, TransB: pick(0, 1) == 1,
		ScaleA: []gemm.Scaling{gemm.PerTensor, gemm.PerRow, gemm.Block1x128}[random.IntN(3)],
		ScaleB: []gemm.Scaling{gemm.PerTensor, gemm.PerRow, gemm.Block128x128}[random.IntN(3)],
	}
	if s.M <= 2 && pick(0, 1, 2) == 0 {
		s.K = pick(9000, 33000)
	}
	s.N = s.M
	s.LDA, s.LDB = s.A().Cols+pick(0, 0, 3, 8), s.B().Cols+pick(0, 0, 3, 8)
	s.StrideA, s.StrideB = pick(0, gemm.Broadcast, s.A().Stride+5), pick(0, gemm.Broadcast, s.B().Stride+8)
	if s.Batch == 1 && !s.TransA && s.StrideB != gemm.Broadcast {
		s.Groups = pick(0, 1, 3, 3)
	}
	return s
}

func TestEachGroupsWeightsHaveScalesOfTheirOwn(t *testing.T) {
	for _, scaling := range []gemm.Scaling{gemm.PerTensor, gemm.PerRow, gemm.Block128x128} {
		// The smaller matrices take one pass on a GPU, and the larger take two if they are scaled per tensor.
		for _, k := range []int{8, 264} {
			s := gemm.Shape{M: 1, N: 130, K: k, Type: gemm.E4M3, TransB: true, ScaleB: scaling, Groups: 3}
			j, visits := jobAtZero(s, operand.B), 0
			check := func(offset, scale int) {
				visits++
				if offset/j.values.layout.Stride != scale/j.scales.layout.Stride {
					t.Fatalf("element %d of %v has the scale %d, which is another group's", offset, s, scale)
				}
			}
			j.view.forEach(check)
			for _, p := range j.launches(chooseTiling(j.view, h100SMs), maxLaunchThreads) {
				forEachElement(p, check)
			}
			if want := 2 * j.values.layout.Span(); visits != want {
				t.Errorf("%v: the host and the GPU visit %d elements in all, want %d", s, visits, want)
			}
		}
	}
}

// A small limit on the threads of a launch stands for an operand that is too large to allocate here.
func TestTheLaunchesGiveEachElementToOneThreadWithItsScale(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 400 {
		s := randomShape(random)
		j := jobAtZero(s, operand.A+random.IntN(2))
		tiles := chooseTiling(j.view, []int{1, h100SMs}[random.IntN(2)])
		maxThreads := []int{maxTeam, maxLaunchThreads}[random.IntN(2)]

		want, got := map[int]int{}, map[int]int{}
		j.view.forEach(func(offset, scale int) { want[offset] = scale })
		visits, tileCount := 0, 0
		for _, p := range j.launches(tiles, maxThreads) {
			if grid := p.grid(); grid.Blocks*grid.Threads > maxThreads || grid.Threads > maxTeam || p.source != 2*p.to {
				t.Fatalf("%s of %v has the launch %+v on the grid %+v", j.values.name, s, p, grid)
			}
			tileCount += int(p.axes[0].tiles * p.axes[1].tiles * p.axes[2].tiles)
			forEachElement(p, func(offset, scale int) {
				visits++
				got[offset] = scale
			})
		}
		if visits != len(want) || !maps.Equal(got, want) {
			t.Fatalf("%s of %v, with %+v: %d visits of %d elements, or to the wrong ones", j.values.name, s, tiles, visits, len(want))
		}
		if tiles.onePass && tileCount != j.scales.layout.Span() {
			t.Fatalf("%s of %v has one pass, but %d tiles for %d scales", j.values.name, s, tileCount, j.scales.layout.Span())
		}
	}
}

// forEachElement visits what the threads of a launch hold, by the meaning that quantize.cu gives to the parameter.
func forEachElement(p param, visit func(offset, scale int)) {
	grid := p.grid()
	for thread := range int64(grid.Blocks * grid.Threads) {
		index, rank := thread>>p.teamShift, thread%(1<<p.teamShift)
		row, col := rank>>p.teamWidthShift, rank%(1<<p.teamWidthShift)*vectorSize
		offset, scale := int64(p.to)+row*p.rowStep+col*p.colStep, int64(p.scales/scaleBytes)
		var sizes [3]int64
		for i, a := range p.axes {
			tile := index % int64(a.tiles)
			index /= int64(a.tiles)
			offset, scale, sizes[i] = offset+tile*a.step, scale+tile*a.scaleStep, int64(a.size)
			if tile == int64(a.tiles)-1 {
				sizes[i] = int64(a.lastSize)
			}
		}
		cols, rows := sizes[0], sizes[1]
		if p.rowsFirst {
			rows, cols = cols, rows
		}
		for v := int64(0); v < vectorsPerThread && index == 0 && row+v*int64(p.nextRow) < rows; v++ {
			for i := range min(vectorSize, cols-col-v*int64(p.nextCol)) {
				visit(int(offset+v*p.nextOffset+i*p.colStep), int(scale))
			}
		}
	}
}

func TestMatricesOverlapExactlyIfTheyShareAnElement(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 5000 {
		l := gemm.Layout{Batch: 1 + random.IntN(5), Rows: 1 + random.IntN(4), Cols: 1 + random.IntN(4), Stride: 1 + random.IntN(30)}
		l.LD = l.Cols + random.IntN(12)
		offsets := map[int]bool{}
		for i := range l.Batch * l.Rows * l.Cols {
			offsets[i/l.Cols/l.Rows*l.Stride+i/l.Cols%l.Rows*l.LD+i%l.Cols] = true
		}
		if want := len(offsets) < l.Batch*l.Rows*l.Cols; matricesOverlap(l) != want {
			t.Fatalf("%+v overlaps: %t", l, want)
		}
	}
}
