package kernels

import "math/bits"

// Divisor mirrors the struct in divisor.cuh.
type Divisor struct{ Value, Multiplier, Shift uint32 }

// NewDivisor returns the divisor for a positive number. It is Granlund and Montgomery's method: the reciprocal is
// rounded up to 32 bits, which is exact for every dividend below 2³¹.
func NewDivisor(value int) Divisor {
	shift := bits.Len(uint(value - 1))
	return Divisor{Value: uint32(value), Multiplier: uint32((1<<(31+shift) + value - 1) / value), Shift: uint32(shift)}
}
