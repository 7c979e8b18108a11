package report

import "math"

const (
	maxTicks = 6    // whose labels fit across a phone
	minSpan  = 0.25 // in decades, which is enough to hold two ticks
	margin   = 0.05 // of the span, at each end
)

// axis is logarithmic. Its ends are powers of ten, given by their exponents.
type axis struct {
	Title     string
	low, high float64
}

// axisFor returns one that holds two values, which must be [plottable].
func axisFor(title string, least, most float64) axis {
	low := math.Log10(least)
	span := max(math.Log10(most)-low, minSpan)
	return axis{title, low - margin*span, low + span + margin*span}
}

func plottable(x float64) bool { return x > 1e-30 && x < 1e30 }

// place returns how far along a value is, in percent.
func (a axis) place(x float64) float64 { return 100 * (math.Log10(x) - a.low) / (a.high - a.low) }

// ticks returns the finest series of round values that is not crowded.
func (a axis) ticks() []float64 {
	for _, mantissas := range [][]float64{{1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8}, {1, 1.5, 2, 3, 5, 7}, {1, 2, 5}, {1, 3}} {
		if values := a.series(mantissas, 1); len(values) <= maxTicks {
			return values
		}
	}
	return a.series([]float64{1}, int(math.Ceil((a.high-a.low)/maxTicks)))
}

// series returns the values on the axis that have some mantissas, in every so many decades.
func (a axis) series(mantissas []float64, decades int) (values []float64) {
	for exponent := int(math.Floor(a.low)); float64(exponent) <= a.high; exponent++ {
		for _, m := range mantissas {
			if x := m * math.Pow10(exponent); exponent%decades == 0 && a.place(x) >= 0 && a.place(x) <= 100 {
				values = append(values, x)
			}
		}
	}
	return values
}
