// Package device is the contract between the engine and the hardware: devices, streams, buffers
// and the operands of a GEMM.
//
// Packages cuda and host implement it. The interfaces may gain methods, so a type that implements
// one elsewhere should embed an implementation from this module.
package device

import (
	"errors"
	"fmt"
)

var (
	// ErrOutOfMemory is returned when the device cannot meet an allocation. It stays usable.
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrInvalidOperand is returned, before anything is enqueued, for a buffer or stream that does
	// not fit its use.
	ErrInvalidOperand = errors.New("invalid operand")
	// ErrUnsupported is returned for what the device, or the software found with it, cannot do.
	ErrUnsupported = errors.New("not supported on this device")
	// ErrClosed is returned by anything that is used after its Close.
	ErrClosed = errors.New("already closed")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidOperand, fmt.Sprintf(format, args...))
}

// Alignment is that of every allocation, in bytes.
const Alignment = 256

// Host is the [Info.Address] of the CPU.
const Host = "host"

// Info describes a device.
type Info struct {
	// Address is where the device is in this process: "cuda:N" or [Host].
	Address string
	// Model is what the device is, such as "NVIDIA H100 80GB HBM3/sm90/132": its name, compute
	// capability and multiprocessor count. Devices of one model share decisions.
	Model string
	// CacheBytes is the size of the cache that a cold measurement must get past, or zero.
	CacheBytes int
}

// Device is a GPU or the CPU. It is safe for concurrent use.
type Device interface {
	Info() Info
	// NewStream returns a stream that waits for no other.
	NewStream() (Stream, error)
	// Close releases the device. Close its streams first.
	Close() error
}

// Stream is a queue of work that runs in order. It is safe for concurrent use.
type Stream interface {
	Device() Device

	// Alloc returns uninitialised memory, which work enqueued later on this stream may use.
	Alloc(bytes int) (Buffer, error)
	// Free releases a buffer from Alloc once the work already on this stream has run.
	Free(Buffer) error

	// Fill enqueues the setting of every byte of dst.
	Fill(dst Buffer, value byte) error
	// Upload enqueues a copy of src to the start of dst. The caller may reuse src at once.
	Upload(dst Buffer, src []byte) error
	// Download waits for the stream, and fills dst from the start of src.
	Download(dst []byte, src Buffer) error

	// Workspace returns the scratch memory that the kernels on this stream share.
	Workspace() *Workspace

	// Synchronize waits for the work on this stream, and no other.
	Synchronize() error
	// Close releases the stream and its workspace. Work already enqueued still runs.
	Close() error
}
