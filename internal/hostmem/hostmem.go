// Package hostmem allocates host memory whose size depends on a shape. It returns an error if the system refuses the
// memory, whereas a failed make ends the whole process.
package hostmem

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

const (
	// checkedBytes is the size from which the system is asked first. For less, its calls would show in a kernel's time.
	checkedBytes = 1 << 20
	// mappedBytes is the size from which memory is kept off the Go heap. The heap never returns address space, so one
	// huge shape would otherwise leave none for the next.
	mappedBytes = 64 << 20
	// spareBytes must still be available after an allocation, so that Go can grow its heap and start threads.
	spareBytes = 128 << 20
)

// Check returns a [device.ErrOutOfMemory] if the system would refuse some more bytes.
func Check(bytes int) error {
	if bytes < checkedBytes {
		return nil
	}
	_, unmap, err := mapPages(bytes + spareBytes)
	if err != nil {
		return refused(bytes, err)
	}
	unmap()
	return nil
}

// Make returns n zeros and a function that frees them, or a [device.ErrOutOfMemory]. The caller must call that function
// once, and must not use the slice afterwards.
func Make[T float32 | float64](n int) (values []T, free func(), err error) {
	size := int(unsafe.Sizeof(T(0)))
	if n > (math.MaxInt-spareBytes)/size {
		return nil, nil, fmt.Errorf("%w: the host cannot address %d elements", device.ErrOutOfMemory, n)
	}
	bytes := n * size
	if err := Check(bytes); err != nil {
		return nil, nil, err
	}
	if bytes < mappedBytes {
		return make([]T, n), func() {}, nil
	}

	start, unmap, err := mapPages(bytes)
	if err != nil {
		return nil, nil, refused(bytes, err)
	}
	return unsafe.Slice((*T)(start), n), unmap, nil
}

func refused(bytes int, cause error) error {
	return fmt.Errorf("%w: the host cannot spare %d more bytes (%w)", device.ErrOutOfMemory, bytes, cause)
}
