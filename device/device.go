// Package device provides the devices, streams and memory buffers on which GEMMs run.
//
// A [Device] is a GPU or the CPU. A program creates a [Stream] on the device, and uses the stream to allocate,
// upload and download each [Buffer]. [Operands] groups the buffers and scalars of one GEMM.
//
// To get a Device, open an engine with package autotune and call its Device method, or open a GPU with
// package cuda.
package device

import "github.com/gemmtune/gemmtune/device/internal/memory"

// Alignment is the alignment, in bytes, of every buffer that [Stream.Alloc] returns.
const Alignment = memory.Alignment

// Host is the [Info.Address] of the CPU.
const Host = "host"

// Info describes a device.
type Info struct {
	// Address identifies the device within this process. It is "cuda:N" for a GPU, or [Host] for the CPU.
	Address string
	// Model identifies the kind of hardware by its name, compute capability and SM count, as in
	// "NVIDIA H100 80GB HBM3/sm90/132". Devices of the same model share tuning decisions.
	Model string
	// MemoryBytes is the total size of the device's memory.
	MemoryBytes int
	// CacheBytes is the size of the cache that must be flushed to time a kernel with cold operands: the L2
	// cache of a GPU. It is zero if no cache is flushed.
	CacheBytes int
}

// Device is a GPU or the CPU. It is safe for concurrent use.
type Device interface {
	// Info returns a description of the device.
	Info() Info
	// Memory returns the allocator that the device's streams share.
	Memory() *Memory
	// NewStream returns a new stream, which does not implicitly wait for any other stream.
	NewStream() (*Stream, error)
	// Close waits for the device's streams, closes them, and frees all their buffers.
	// If any of the streams is being captured into a graph, Close does nothing and returns [ErrCapturing].
	Close() error
}
