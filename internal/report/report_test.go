package report

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gemmtune/gemmtune/cache"
	"github.com/gemmtune/gemmtune/gemm"
	"github.com/gemmtune/gemmtune/internal/workload"
)

func shape(m, n, k int) gemm.Shape { return gemm.Shape{M: m, N: n, K: k, Type: gemm.BF16}.Canonical() }

// decision returns a decision in which the family won with the time after, against a default with the time before.
// If before is zero, the default failed its check and was not timed.
func decision(s gemm.Shape, family string, before, after float64) cache.Decision {
	defaultEntrant := cache.Entrant{Family: "cublaslt", Default: true, Outcome: cache.Finalist, Micros: before, Samples: 5}
	if before == 0 {
		defaultEntrant.Outcome, defaultEntrant.Samples = cache.Wrong, 0
	}
	return cache.Decision{
		Key:      cache.Key{Device: "GPU/sm90/132", Shape: s},
		Entrants: []cache.Entrant{{Family: family, Outcome: cache.Finalist, Micros: after, Samples: 5}, defaultEntrant},
	}
}

func reportOf(items []workload.Item, decisions ...cache.Decision) *Report {
	return New(Settings(decisions, items)[0], items)
}

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-9, 0)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

var fourRaces = []cache.Decision{
	decision(shape(1, 8, 8), "skinny", 10, 5),
	decision(shape(2, 8, 8), "cublaslt", 100, 100),
	decision(shape(3, 8, 8), "skinny", 8, 2),
	decision(shape(4, 8, 8), "simt", 0, 7),
}

func TestTotalsWeighByCountAndCoverTheSameWorkOnBothSides(t *testing.T) {
	items := []workload.Item{
		{Group: "decode", Shape: shape(1, 8, 8), Count: 30},
		{Group: "prefill", Shape: shape(2, 8, 8), Count: 2},
		{Group: "decode", Shape: shape(3, 8, 8), Count: 0},
		{Group: "prefill", Shape: shape(4, 8, 8), Count: 40},
		{Name: "undecided", Group: "prefill", Shape: shape(5, 8, 8), Count: 9},
		{Name: "empty", Shape: shape(0, 8, 8), Count: 1},
	}
	r := reportOf(items, fourRaces...)
	expectEqual(t, r.Total(), Total{Times: Times{30*10 + 2*100, 30*5 + 2*100}, Shapes: 4, Improved: 2, Untimed: 1, ZeroCount: 1})
	expectEqual(t, r.Total().SpeedUp(), 500.0/350)
	expectEqual(t, r.Groups(), []Total{
		{Name: "decode", Times: Times{300, 150}, Shapes: 2, Improved: 2, ZeroCount: 1},
		{Name: "prefill", Times: Times{200, 200}, Shapes: 2, Untimed: 1},
	})
	expectEqual(t, r.Families(), []Total{
		{Name: "skinny", Times: Times{300, 150}, Shapes: 2, Improved: 2, ZeroCount: 1},
		{Name: "cublaslt", Times: Times{200, 200}, Shapes: 1},
		{Name: "simt", Shapes: 1, Untimed: 1},
	})
	expectEqual(t, r.Missing, items[4:5])

	var order []int
	for _, row := range r.Rows {
		order = append(order, row.Shape.M)
	}
	expectEqual(t, order, []int{1, 4, 2, 3}) // these shapes cost 300, 280, 200 and 0
}

func TestWithNoWorkloadEachDecisionCountsOnce(t *testing.T) {
	r := reportOf(nil, fourRaces...)
	expectEqual(t, r.Total(), Total{Times: Times{118, 107}, Shapes: 4, Improved: 2, Untimed: 1})
	expectEqual(t, r.Groups(), nil)
}

func TestSettingsAreNeverMixed(t *testing.T) {
	var decisions []cache.Decision
	add := func(variant, version string, day int, ms ...int) {
		for _, m := range ms {
			d := decision(shape(m, 8, 8), "simt", 2, 1)
			d.Variant = variant
			d.Families = map[string]string{"cublaslt": version}
			d.Date = time.Date(2026, 1, day, 0, 0, 0, 0, time.UTC)
			decisions = append(decisions, d)
		}
	}
	add("warm-cache", "13", 9, 1, 2, 3, 4)
	add("", "11", 1, 1)
	add("", "12", 2, 1, 2)
	add("", "13", 3, 1)
	ranking := func(items ...workload.Item) (names []string) {
		for _, s := range Settings(decisions, items) {
			names = append(names, s.Variant+s.Families["cublaslt"]+": "+count(len(s.Decisions), "shape"))
		}
		return names
	}
	expectEqual(t, ranking(), []string{"12: 2 shapes", "13: 1 shape", "11: 1 shape", "warm-cache13: 4 shapes"})
	expectEqual(t, ranking(workload.Item{Shape: shape(1, 8, 8)}), []string{"13: 1 shape", "12: 1 shape", "11: 1 shape", "warm-cache13: 1 shape"})
	expectEqual(t, ranking(workload.Item{Shape: shape(4, 8, 8)}), []string{"warm-cache13: 1 shape"})
}

func TestARoofIsTheBestRatesSeen(t *testing.T) {
	r := reportOf(nil,
		decision(shape(300, 300, 300), "cutlass", 4, 2),                                          // 54e6 FLOPs and 540e3 bytes
		decision(gemm.Shape{M: 1, N: 1000, K: 1000, Type: gemm.F16}.Canonical(), "skinny", 3, 1), // 2e6 FLOPs and 2004e3 bytes
		decision(gemm.Shape{M: 100, N: 100, K: 100, Type: gemm.F32}.Canonical(), "simt", 2, 1),   // 2e6 FLOPs and 120e3 bytes
	)
	all := roofs(r.Rows)
	expectEqual(t, all, []roof{{"bf16 and f16", 2004e9, 27e12}, {"f32", 2004e9, 2e12}})
	expectEqual(t, intensity(shape(300, 300, 300)), 100)
	expectEqual(t, []float64{all[0].at(10), all[0].at(100), all[0].ridge()}, []float64{20.04e12, 27e12, 27000.0 / 2004})
}

func TestTheFP8TypesShareARoofWhoseBytesIncludeTheScales(t *testing.T) {
	// The first shape has 256 + 65536 bytes of inputs, 512 of output, and 2 + 4 scales.
	blocks := gemm.Shape{M: 1, N: 256, K: 256, Type: gemm.E4M3, ScaleA: gemm.Block1x128, ScaleB: gemm.Block128x128}
	r := reportOf(nil,
		decision(blocks.Canonical(), "simt", 3, 1),
		decision(gemm.Shape{M: 100, N: 100, K: 100, Type: gemm.E5M2}.Canonical(), "simt", 2, 1),
	)
	expectEqual(t, roofs(r.Rows), []roof{{"e4m3 and e5m2", 66328e6, 2e12}})
}

func TestARooflineRisesToItsRidge(t *testing.T) {
	// With bf16, these shapes have 10 and 1000 FLOPs per byte, and reach 1e12 and 1e13 FLOP/s. So the ridge is at 100.
	r := reportOf(nil, decision(shape(30, 30, 30), "simt", 0.054, 0.054), decision(shape(3000, 3000, 3000), "cutlass", 54000, 5400))
	chart := newPage(r).Rooflines()[0].Plot
	expectEqual(t, chart.Lines, []line{{0, 104.5, 50, 4.5}, {50, 4.5, 100, 4.5}})
	top := chart.Marks[1]
	expectEqual(t, []float64{top.X, top.Y, top.StemY}, []float64{95.5, 4.5, 95.5})
}

func TestMarksLieOnLogarithmicAxes(t *testing.T) {
	e := &pageRow{Row: newRow(workload.Item{}, fourRaces[0])}
	p := scatter("", "", []mark{{e, 1, 1000, 0}, {e, 10, 100, 10}, {e, 100, 10, 0}, {e, 100, 10, 0}, {e, 0, 10, 0}})
	var places [][3]float64
	for _, m := range slices.Backward(p.Marks) {
		places = append(places, [3]float64{m.X, m.Y, m.StemY})
	}
	expectEqual(t, places, [][3]float64{{4.5, 4.5, 0}, {50, 50, 95.5}, {95.5, 95.5, 0}}) // the margin is 0.1 of 2.2 decades
	expectEqual(t, p.Hidden, 1)
	expectEqual(t, p.YTicks, []tick{{95.5, "10"}, {73.8, "30"}, {50, "100"}, {28.3, "300"}, {4.5, "1k"}})
}

func TestEveryAxisHasAFewTicks(t *testing.T) {
	for least := 1e-9; least < 1e9; least *= 1.37 {
		for ratio := 1.0; ratio < 1e18; ratio *= 1.21 {
			if ticks := newAxis("", least, least*ratio).ticks(); len(ticks) < 2 || len(ticks) > maxTicks {
				t.Fatalf("from %g to %g: %v", least, least*ratio, ticks)
			}
		}
	}
}

func TestFiguresHaveThreeDigitsAndAUnit(t *testing.T) {
	expectEqual(t, []string{duration(0), duration(0.5), duration(14.23), duration(999.6), duration(8400), duration(7.2e9), rate(3.067e12, "B")},
		[]string{"–", "0.500\u00a0µs", "14.2\u00a0µs", "1.00\u00a0ms", "8.40\u00a0ms", "7200\u00a0s", "3.07\u00a0TB/s"})
}

func TestIdleExpertsDoNotRaiseTheRoof(t *testing.T) {
	oneRow := gemm.Shape{M: 1, N: 8, K: 8, Type: gemm.BF16, Groups: 128}.Canonical()
	const bytes, micros = 2*(8+8*8+8) + 4*128, 2
	expectEqual(t, roofs(reportOf(nil, decision(oneRow, "simt", 4, micros)).Rows)[0].BytesPerSecond, bytes*1e6/micros)
}
