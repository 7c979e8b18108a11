package kernels

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"testing"
)

func TestADivisorIsExactForEveryDividendBelow2To31(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	values := []int{1, 2, 3, 7, 1 << 30, 1<<30 + 1, math.MaxInt32}
	for range 1000 {
		values = append(values, 1+random.IntN(1<<random.IntN(31)))
	}
	for _, value := range values {
		d := NewDivisor(value)
		// The error of a rounded reciprocal is greatest just below the last multiple.
		lastMultiple := math.MaxInt32 / value * value
		for _, n := range []int{0, value - 1, value, lastMultiple - 1, lastMultiple, math.MaxInt32} {
			high, _ := bits.Mul32(2*uint32(n), d.Multiplier)
			if got := int(high >> d.Shift); got != n/value {
				t.Fatalf("%d / %d gives %d", n, value, got)
			}
		}
	}
}
