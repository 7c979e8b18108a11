package report

import "math"

const (
	// maxTicks is the number of tick labels that fit across a phone's screen.
	maxTicks = 6
	// minDecades is the shortest span of an axis, in powers of ten. It is enough to hold two ticks.
	minDecades = 0.25
	// axisMargin is the space beyond the data at each end of an axis, as a fraction of the data's span.
	axisMargin = 0.05
)

// axis is a logarithmic axis of a plot.
type axis struct {
	Title           string
	logLow, logHigh float64 // the base-10 logarithms of the values at its ends
}

// newAxis returns an axis that covers the values from lowest to highest. Both must be [plottable].
func newAxis(title string, lowest, highest float64) axis {
	logLow := math.Log10(lowest)
	span := max(math.Log10(highest)-logLow, minDecades)
	margin := axisMargin * span
	return axis{Title: title, logLow: logLow - margin, logHigh: logLow + span + margin}
}

// plottable reports whether a logarithmic axis can show x. It cannot show zero, NaN or an extreme value.
func plottable(x float64) bool { return x > 1e-30 && x < 1e30 }

// position returns how far x is from the axis's low end, in percent of the axis's length.
func (a axis) position(x float64) float64 {
	return 100 * (math.Log10(x) - a.logLow) / (a.logHigh - a.logLow)
}

// tickMantissas lists the ways to place ticks within each decade, from the finest to the coarsest.
var tickMantissas = [][]float64{
	{1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8},
	{1, 1.5, 2, 3, 5, 7},
	{1, 2, 5},
	{1, 3},
}

// ticks returns the finest series of round values that puts at most maxTicks on the axis.
func (a axis) ticks() []float64 {
	for _, mantissas := range tickMantissas {
		if values := a.roundValues(mantissas, 1); len(values) <= maxTicks {
			return values
		}
	}

	// The axis is so long that only powers of ten fit, and perhaps not all of them.
	exponentStep := int(math.Ceil((a.logHigh - a.logLow) / maxTicks))
	return a.roundValues([]float64{1}, exponentStep)
}

// roundValues returns each mantissa × 10^exponent that lies on the axis, for exponents that are multiples of
// exponentStep.
func (a axis) roundValues(mantissas []float64, exponentStep int) []float64 {
	var values []float64
	for exponent := int(math.Floor(a.logLow)); float64(exponent) <= a.logHigh; exponent++ {
		if exponent%exponentStep != 0 {
			continue
		}
		for _, mantissa := range mantissas {
			x := mantissa * math.Pow10(exponent)
			if position := a.position(x); 0 <= position && position <= 100 {
				values = append(values, x)
			}
		}
	}
	return values
}
