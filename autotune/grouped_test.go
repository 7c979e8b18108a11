package autotune

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/rig"
	"github.com/gemmtune/gemmtune/internal/routing"
	"github.com/gemmtune/gemmtune/internal/testkit"
)

var nan = float32(math.NaN())

// routed returns a problem with the given ends, after change has altered its inputs.
func routed(shape gemm.Shape, ends []int32, change func(*testkit.Problem)) *testkit.Problem {
	problem := testkit.NewProblem(shape)
	problem.Ends = ends
	if change != nil {
		change(problem)
	}
	problem.Multiply()
	return problem
}

// onEveryCandidate checks every candidate of every device against FP64, with C full of NaN at the start.
func onEveryCandidate(t *testing.T, problems ...*testkit.Problem) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{})
		for _, problem := range problems {
			if len(everyCandidate(t, e, problem, 1, 0)) == 0 {
				t.Errorf("no candidate takes %v", problem.Shape)
			}
		}
	})
}

func TestAnEmptyGroupsGradientIsZero(t *testing.T) {
	problem := routed(parseShape(t, "8x8x5:bf16:tn:groups=3"), []int32{2, 2, 5}, func(p *testkit.Problem) {
		p.A, p.B = filled(1, len(p.A)), filled(1, len(p.B))
	})
	want := slices.Concat(filled(2, 64), filled(0, 64), filled(3, 64))
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		for name, result := range everyCandidate(t, open(t, dev, Options{}), problem, 1, 0) {
			if !slices.Equal(result.Values, want) {
				t.Errorf("%s gives %v", name, result.Values)
			}
		}
	})
}

func TestRowsPastTheLastGroupAreUntouchedAndTheirInputsHarmless(t *testing.T) {
	const lastEnd = 5
	var problems []*testkit.Problem
	for _, key := range []string{"8x32x64:bf16:nt", "8x32x64:f16:nn", "32x64x8:bf16:tn", "8x32x256" + blockScaled} {
		problems = append(problems, routed(parseShape(t, key+":groups=2"), []int32{2, lastEnd}, func(p *testkit.Problem) {
			copy(p.A[lastEnd*p.Shape.LDA:], filled(nan, len(p.A)))
			if p.Shape.GroupsDivideK() {
				copy(p.B[lastEnd*p.Shape.LDB:], filled(nan, len(p.B)))
			}
			for i := range p.ScalesOfA {
				if i%p.Shape.M >= lastEnd {
					p.ScalesOfA[i] = nan
				}
			}
		}))
	}
	onEveryCandidate(t, problems...)
}

func TestAGroupsNaNStaysInThatGroup(t *testing.T) {
	// The weight gradient of the second group shares a slice of K with the first group's row.
	problem := routed(parseShape(t, "8x8x5:bf16:tn:groups=2"), []int32{1, 5}, func(p *testkit.Problem) {
		p.A, p.B = slices.Concat(filled(nan, 8), filled(1, 32)), slices.Concat(filled(nan, 8), filled(1, 32))
	})
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{})
		stream := testkit.Stream(t, e.Device())
		for name, kernel := range kernelsFor(t, e, problem.Shape) {
			o := problem.Upload(t, stream, 0, 1, 0)
			ok(t, launch(kernel, stream, o))
			got, err := device.DownloadFloats(stream, gemm.BF16, o.C)
			ok(t, err)
			if !slices.Equal(got[64:], filled(4, 64)) {
				t.Errorf("%s gives %v", name, got[64:])
			}
		}
	})
}

func TestBadEndsAreClampedAndTouchNothingOutsideTheOperands(t *testing.T) {
	var problems []*testkit.Problem
	for _, key := range []string{"70x32x64:bf16:nt", "70x32x64:f16:nn", "32x64x70:bf16:tn", "70x32x256" + blockScaled} {
		for _, ends := range [][]int32{
			{50, 20, 60, 10}, {-5, 9, math.MinInt32, 30}, {10, 71, 5, math.MaxInt32}, {-1, -1, -1, -1},
		} {
			problems = append(problems, routed(parseShape(t, key+":groups=4:epilogue=bias"), ends, nil))
		}
	}
	onEveryCandidate(t, problems...)
}

func TestAnIdleGroupsWeightsAreNeverRead(t *testing.T) {
	e := open(t, testkit.OpenGPU(t), Options{OnMiss: Untimed})
	stream := testkit.Stream(t, e.Device())
	foreign := testkit.Foreign{T: t, GPU: e.Device().(*cuda.Device)}
	for _, key := range []string{"20x64x128:bf16:nt", "20x64x128:bf16:nn", "20x64x128" + blockScaled} {
		// The second group is idle, and its weights would start on an unmapped page.
		problem := routed(parseShape(t, key+":groups=2"), []int32{20, 20}, nil)
		for name, kernel := range kernelsFor(t, e, problem.Shape) {
			o := problem.Upload(t, stream, 0, 1, 0)
			first := foreign.AllocFenced(o.B.Len() / 2)
			ok(t, stream.Copy(first, o.B.Slice(0, first.Len())))
			o.B = device.Borrow(first.Addr(), o.B.Len())
			ok(t, launch(kernel, stream, o))
			if _, err := problem.Verify(stream, o); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
	}
}

func TestAGroupsOffsetsDoNotWrapIn32Bits(t *testing.T) {
	const rows, width, ldc = 2049, 16, 1 << 20
	compact := routed(parseShape(t, fmt.Sprintf("%dx%dx16:bf16:nt:groups=2", rows, width)), []int32{rows - 1, rows}, nil)
	wide := compact.Shape
	wide.LDC, wide.StrideC = ldc, 0

	e := open(t, testkit.OpenGPU(t), Options{OnMiss: Untimed})
	stream := testkit.Stream(t, e.Device())
	c := testkit.Alloc(t, stream, wide.C().Bytes())
	lastRow := c.Slice(c.Len()-width*gemm.BF16.Size(), c.Len())
	for name, kernel := range kernelsFor(t, e, wide) {
		o := compact.Upload(t, stream, 0, 1, 0)
		o.C = c
		ok(t, stream.Fill(lastRow, 0xff))
		ok(t, launch(kernel, stream, o))
		got, err := device.DownloadFloats(stream, gemm.BF16, lastRow)
		ok(t, err)
		for i, want := range compact.Product[(rows-1)*width:] {
			if within := math.Abs(float64(got[i])-want) < 0.05; !within {
				t.Fatalf("%s: element %d of the last row is %g, want %g", name, i, got[i], want)
			}
		}
	}
}

func TestOneGraphServesAnyRouting(t *testing.T) {
	e := open(t, testkit.OpenGPU(t), Options{OnMiss: Untimed})
	stream := testkit.Stream(t, e.Device())
	problem := testkit.NewProblem(parseShape(t, "300x128x256:bf16:nt:groups=8"))
	plan, err := e.Dispatch(problem.Shape)
	ok(t, err)
	o := problem.Upload(t, stream, 0, 1, 0)
	graph, err := e.Device().(*cuda.Device).Capture(stream, func() error { return plan.Run(stream, o) })
	ok(t, err)
	defer func() { ok(t, graph.Close()) }()

	for _, ends := range routing.Awkward(problem.Shape) {
		problem.Ends = ends
		problem.Multiply()
		ok(t, stream.Upload(o.GroupEnds, ends.Bytes()))
		ok(t, stream.Fill(o.C, 0xff))
		ok(t, graph.Launch(stream))
		_, err = problem.Verify(stream, o)
		ok(t, err)
	}
}

func TestAGroupedShapeIsTunedAndRunsWithAnyAlpha(t *testing.T) {
	testkit.EachDevice(t, func(t *testing.T, dev device.Device) {
		e := open(t, dev, Options{})
		stream := testkit.Stream(t, e.Device())
		for _, key := range []string{"40x32x48:bf16:nt", "32x48x40:f16:tn", "40x32x256" + blockScaled} {
			problem := testkit.NewProblem(parseShape(t, key+":groups=5:epilogue=bias"))
			plan, err := e.Dispatch(problem.Shape)
			ok(t, err)
			for _, alpha := range []float32{1, 0} {
				o := problem.Upload(t, stream, 0, alpha, 0.5)
				ok(t, plan.Run(stream, o))
				_, err = problem.Verify(stream, o)
				ok(t, err)
			}

			withoutEnds := problem.Upload(t, stream, 0, 1, 0)
			withoutEnds.GroupEnds = device.Buffer{}
			testkit.Is(t, plan.Run(stream, withoutEnds), device.ErrInvalidOperand)
			testkit.Is(t, stream.Sync(), device.ErrInvalidOperand)
		}
	})
}

// BenchmarkOtherRoutings tunes some layers of experts, and then times the winner and every other candidate of its race
// on the even routing, and on one with a hot expert.
// It reports the winner's time over the fastest. Run it with -benchtime 1x.
func BenchmarkOtherRoutings(b *testing.B) {
	routings := map[string]func(gemm.Shape) routing.Ends{
		"even": routing.Even,
		"hot":  func(s gemm.Shape) routing.Ends { return routing.Hot(s, s.GroupedRows()/2) },
	}
	e := open(b, testkit.OpenGPU(b), Options{})
	r, err := rig.New(e.Device())
	ok(b, err)
	defer func() { ok(b, r.Close()) }()

	for _, elements := range []string{":bf16:nt", blockScaled} {
		for _, layer := range []string{"1536x2048:groups=128", "4096x14336:groups=8"} {
			for _, rows := range []int{128, 1024, 8192} {
				shape := parseShape(b, fmt.Sprintf("%dx%s%s", rows, layer, elements))
				b.Run(shape.String(), func(b *testing.B) {
					plan, err := e.Dispatch(shape)
					ok(b, err)
					for name, ends := range routings {
						times := timeEntrants(b, e, r, plan, rig.Method{Routing: ends})
						b.ReportMetric(times[0]/slices.Min(times), name+"-winner/fastest")
					}
				})
			}
		}
	}
}

// timeEntrants returns the median time of each entrant that a plan's race timed, the winner first.
func timeEntrants(b *testing.B, e *Engine, r *rig.Rig, plan *Plan, method rig.Method) (medians []float64) {
	const rounds, launches = 9, 4
	scratch, err := r.NewScratch(b.Context(), plan.Shape(), method)
	ok(b, err)
	defer func() { ok(b, scratch.Close()) }()

	var kernels []candidates.Kernel
	for _, entrant := range plan.Decision().Entrants {
		if entrant.Timed() {
			kernel, err := e.tuner.Catalog.Build(plan.Shape(), entrant)
			ok(b, err)
			kernels = append(kernels, kernel)
		}
	}

	// The kernels take turns, so that a drift of the GPU's clock affects them all alike.
	times := make([][]float64, len(kernels))
	for range rounds {
		for i, kernel := range kernels {
			elapsed, err := scratch.Time(b.Context(), kernel, launches)
			ok(b, err)
			times[i] = append(times[i], elapsed.Seconds())
		}
	}
	for i, kernel := range kernels {
		slices.Sort(times[i])
		medians = append(medians, times[i][rounds/2])
		ok(b, kernel.Release())
	}
	return medians
}
