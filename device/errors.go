package device

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/device/internal/memory"
)

var (
	// ErrOutOfMemory is returned when memory is short even after a reclaim. It may pass, and the device
	// stays usable.
	ErrOutOfMemory = memory.ErrOutOfMemory
	// ErrTooBig is returned for a buffer larger than the device's whole memory, or than its limit.
	ErrTooBig = memory.ErrTooBig
	// ErrClosed is returned by anything that is used after its Close.
	ErrClosed = memory.ErrClosed

	// ErrInvalidOperand is returned, before anything is enqueued, for a buffer or stream that does
	// not fit its use.
	ErrInvalidOperand = errors.New("invalid operand")
	// ErrFreed is the [ErrInvalidOperand] of a buffer that is used or freed after it was freed.
	ErrFreed = fmt.Errorf("%w: the buffer has been freed", ErrInvalidOperand)
	// ErrNotOwned is the [ErrInvalidOperand] of a write to another stream's buffer. See [Stream.Adopt].
	ErrNotOwned = fmt.Errorf("%w: the buffer belongs to another stream", ErrInvalidOperand)

	// ErrCapturing is returned for what cannot be done while a stream is being captured into a graph.
	// The capture is unharmed.
	ErrCapturing = errors.New("a stream is being captured")
	// ErrUnsupported is returned for what the device, or the software found with it, cannot do.
	ErrUnsupported = errors.New("not supported on this device")
	// ErrLost is returned by every call once a kernel's fault has killed the GPU's context. Only a new
	// process can use the GPU again.
	ErrLost = errors.New("the device is lost")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidOperand, fmt.Sprintf(format, args...))
}
