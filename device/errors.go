package device

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/device/internal/memory"
)

var (
	// ErrOutOfMemory is returned when an allocation fails even after cached memory has been reclaimed.
	// The device stays usable, and the same allocation may succeed later.
	ErrOutOfMemory = memory.ErrOutOfMemory
	// ErrTooBig is returned for a buffer that can never be allocated, because it is larger than the device's
	// total memory or than the limit from [Memory.SetLimit].
	ErrTooBig = memory.ErrTooBig
	// ErrClosed is returned when a device, a stream or any other object is used after it has been closed.
	ErrClosed = memory.ErrClosed

	// ErrInvalidOperand is returned for a buffer or stream that does not suit the operation, such as a buffer
	// that is too short or is on another device. Nothing has been enqueued.
	ErrInvalidOperand = errors.New("invalid operand")
	// ErrFreed is returned when a buffer that has been freed is used, or is freed again.
	// It wraps [ErrInvalidOperand].
	ErrFreed = fmt.Errorf("%w: the buffer has been freed", ErrInvalidOperand)
	// ErrNotOwned is returned when a stream writes to a buffer that another stream owns. [Stream.Adopt]
	// transfers ownership. ErrNotOwned wraps [ErrInvalidOperand].
	ErrNotOwned = fmt.Errorf("%w: the buffer belongs to another stream", ErrInvalidOperand)

	// ErrCapturing is returned for an operation that is not possible while a stream is being captured into a
	// CUDA graph. The capture remains valid.
	ErrCapturing = errors.New("a stream is being captured")
	// ErrUnsupported is returned for an operation that the device, or its installed driver and libraries,
	// cannot perform.
	ErrUnsupported = errors.New("not supported on this device")
	// ErrLost is returned by every call after a kernel fault has made the GPU's context unusable. Only a new
	// process can use the GPU again.
	ErrLost = errors.New("the device is lost")
)

// invalidf returns an [ErrInvalidOperand] with a formatted explanation.
func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidOperand, fmt.Sprintf(format, args...))
}
