// Package device is what the engine and its callers see of the hardware: devices, their memory and
// streams, and the operands of a GEMM.
//
// A program needs a [Stream], from which it allocates, uploads and downloads each [Buffer], and [Operands].
//
// The rest is for a device itself, which supplies a [Storage] and a [Queue] to [NewMemory]. This package adds
// what is the same for all: the caching allocator, the ordering of buffers between streams, and the queue of errors.
// Its interfaces may gain methods, so only this module should implement them.
package device

import "github.com/gemmtune/gemmtune/device/internal/memory"

// Alignment is that of every allocation, in bytes.
const Alignment = memory.Alignment

// Host is the [Info.Address] of the CPU.
const Host = "host"

// Info describes a device.
type Info struct {
	// Address is where the device is in this process: "cuda:N" or [Host].
	Address string
	// Model is what the device is, such as "NVIDIA H100 80GB HBM3/sm90/132": its name, compute
	// capability and multiprocessor count. Devices of one model share decisions.
	Model string
	// MemoryBytes is the size of its whole memory.
	MemoryBytes int
	// CacheBytes is the size of the cache that a cold measurement must get past, or zero.
	CacheBytes int
}

// Device is a GPU or the CPU. It is safe for concurrent use.
type Device interface {
	Info() Info
	// Memory returns the allocator behind the device's streams.
	Memory() *Memory
	// NewStream returns a stream that waits for no other.
	NewStream() (*Stream, error)
	// Close waits for the device's streams, closes them, and frees all their buffers.
	// While one is being captured, it does nothing and returns [ErrCapturing].
	Close() error
}

// Storage is a device's own allocator. Its calls have taken effect when they return, and wait for no
// stream's work. It reports a shortage as [ErrOutOfMemory].
type Storage interface {
	Alloc(bytes int) (Buffer, error)
	Free(Buffer) error
	// Lost returns an [ErrLost] once the device is known to be, and costs nothing.
	Lost() error
}

// Queue is a device's own stream. It is given only buffers that have been validated and ordered.
// What would harm a capture returns [ErrCapturing].
type Queue interface {
	Handle() uintptr

	Fill(dst Buffer, value byte) error
	Copy(dst, src Buffer) error
	Upload(dst Buffer, src []byte) error
	// Download has filled dst once Sync returns.
	Download(dst []byte, src Buffer) error

	// Sync waits for the queue, on behalf of its user.
	Sync() error
	// Drain waits for the queue, on behalf of anyone else. It creates nothing.
	Drain() error
	// Follow makes later work wait for what is now on another queue of the device.
	Follow(Queue) error

	// Capture identifies the capture in progress, or returns zero.
	Capture() (uint64, error)
	// AfterGraph calls f once the graph being captured has been destroyed, and has finished running.
	AfterGraph(f func()) error

	// Close releases a queue that has been waited for. It then counts as drained.
	Close() error
}
