package gemm

import (
	"math"
	"math/bits"
)

// Bucket returns the largest size in the bucket of a size. Sizes in one bucket are close enough to share a kernel.
//
// The buckets end at 1, 2, 4, 8, 16, 24, 32, 48, 64 and 96, and then at each multiple of 64 from 128 to 2048.
// Beyond that there are 16 buckets for each doubling. So buckets end where tiles do, and 57 of them reach 4096.
func Bucket(size int) int {
	const tile, perDoubling = 64, 16
	if size <= 0 || size > math.MaxInt/2 {
		return size
	}
	for _, end := range [...]int{1, 2, 4, 8, 16, 24, 32, 48, 64, 96} {
		if size <= end {
			return end
		}
	}
	powerOfTwoBelow := 1 << (bits.Len(uint(size-1)) - 1)
	step := max(tile, powerOfTwoBelow/perDoubling)
	return (size + step - 1) / step * step
}
