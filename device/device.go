// Package device is what the engine and its callers see of the hardware: devices, their memory and
// streams, and the operands of a GEMM.
//
// A program needs a [Stream], from which it allocates, uploads and downloads each [Buffer], and [Operands].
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
