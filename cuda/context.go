package cuda

import (
	"fmt"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// The special stream handles. Zero is another name for the legacy default stream.
const (
	streamLegacy    = 1
	streamPerThread = 2
)

// checkBorrowable returns an error unless a stream belongs to the GPU's primary context. Work on any other stream
// would not be ordered with the allocator, or would run on other SMs than those that the races timed.
func (d *Device) checkBorrowable(handle uintptr) error {
	refuse := func(reason string) error {
		return fmt.Errorf("%w: the stream cannot be borrowed on %s, because %s", device.ErrInvalidOperand, d.info.Address, reason)
	}
	const inGreenContext = "it belongs to a green context, which has only some of the GPU's SMs"

	switch handle {
	case streamPerThread:
		return refuse("it is the per-thread default stream, and goroutines change threads")
	case 0, streamLegacy:
		if isGreen(handle) {
			return refuse(inGreenContext)
		}
		return nil
	}

	var context uintptr
	err := d.call(cuStreamGetCtx, handle, uintptr(unsafe.Pointer(&context)))
	switch {
	case err == nil && context == d.context:
		return nil
	case isGreen(handle): // this comes before err, because cuStreamGetCtx may fail for such a stream
		return refuse(inGreenContext)
	case err != nil:
		return err
	}
	return refuse("it belongs to another GPU, or to another context than the primary one")
}

// isGreen reports whether a stream belongs to a green context. The default stream belongs to the calling thread's
// own context, so isGreen makes no context current.
func isGreen(handle uintptr) bool {
	var green uintptr
	return hasGreenContexts && call(cuStreamGetGreenCtx, handle, uintptr(unsafe.Pointer(&green))) == nil && green != 0
}
