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
	return decisive(other.median()-s.median(), math.Hypot(s.uncertainty(), other.uncertainty()), other)
}

// beatsByRound is beats for samples that were taken in turn. What moves both in a round is no noise.
func (s samples) beatsByRound(other samples) bool {
	leads := make(samples, len(s))
	for i := range s {
		leads[i] = other[i] - s[i]
	}
	return s.median() < other.median() && decisive(leads.median(), leads.uncertainty(), other)
}

func decisive(lead time.Duration, uncertainty float64, over samples) bool {
	return float64(lead) > max(leastGain*float64(over.median()), confidence*uncertainty)
}

// Steady takes the clock's drift out of contenders' samples, of which each gave one a round. At its
// power limit a GPU slows by a tenth, and a plain median may fall on either side of that step. So each
// round is scaled by how slow its contenders typically were. A round that some missed is dropped.
func Steady(contenders [][]time.Duration) [][]time.Duration {
	steadied := make([][]time.Duration, len(contenders))
	for round := 0; len(contenders) > 0; round++ {
		var slowdowns []float64
		for _, s := range contenders {
			if round == len(s) {
				return steadied
			}
			slowdowns = append(slowdowns, float64(s[round])/float64(samples(s).median()))
		}
		slices.Sort(slowdowns)
		typical := math.Sqrt(slowdowns[(len(slowdowns)-1)/2] * slowdowns[len(slowdowns)/2])
		for i, s := range contenders {
			steadied[i] = append(steadied[i], time.Duration(math.Round(float64(s[round])/typical)))
		}
	}
	return steadied
}
