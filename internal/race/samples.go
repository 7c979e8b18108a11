package race

import (
	"math"
	"slices"
	"time"
)

const (
	// leastGain is the smallest lead that counts, however steady the samples: buffers' addresses
	// alone move times by about this much.
	leastGain = 0.01
	// blindError is the relative error assumed of a median of too few samples to show their spread.
	blindError = 0.05
	// confidence is the standard errors by which one median must lead another.
	confidence = 2
	// iqrToError turns an interquartile range into the standard error of a median of one sample,
	// for normal noise: √(π/2) / 1.349.
	iqrToError = 0.929
)

// samples are times for one launch. The methods need at least one.
type samples []time.Duration

func (s samples) quantile(q float64) time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	whole, fraction := math.Modf(q * float64(len(s)-1))
	below, above := sorted[int(whole)], sorted[min(int(whole)+1, len(s)-1)]
	return below + time.Duration(fraction*float64(above-below))
}

func (s samples) median() time.Duration { return s.quantile(0.5) }
func (s samples) spread() time.Duration { return s.quantile(0.75) - s.quantile(0.25) }

// uncertainty is the standard error of the median.
func (s samples) uncertainty() float64 {
	if len(s) < screenSamples {
		return blindError * float64(s.median())
	}
	return iqrToError * float64(s.spread()) / math.Sqrt(float64(len(s)))
}

// beats reports whether s is faster than other by more than the noise.
func (s samples) beats(other samples) bool {
	margin := max(leastGain*float64(other.median()), confidence*math.Hypot(s.uncertainty(), other.uncertainty()))
	return float64(other.median()-s.median()) > margin
}
