// Package backend is the contract between package device and the devices under it. It is internal so that it can grow.
//
// Package device imports it, so that package's Buffer, Stream and Access are type parameters here.
package backend

// Device is what a device supplies. Package device adds what is the same for all: the caching allocator,
// the ordering of buffers between streams, and the queue of errors.
type Device[Buffer any] struct {
	Storage Storage[Buffer]
	// PageBytes is the size of a page that small buffers share.
	PageBytes int
}

// Storage is a device's own allocator. Its calls have taken effect when they return, and wait for no
// stream's work. It reports a shortage as device.ErrOutOfMemory.
type Storage[Buffer any] interface {
	Alloc(bytes int) (Buffer, error)
	Free(Buffer) error
	// Lost returns a device.ErrLost once the device is known to be, and costs nothing.
	Lost() error
}

// Queue is a device's own stream. It is given only buffers that have been validated and ordered.
// What would harm a capture returns device.ErrCapturing.
type Queue[Buffer any] interface {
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
	Follow(Queue[Buffer]) error

	// Capture identifies the capture in progress, or returns zero.
	Capture() (uint64, error)
	// AfterGraph calls f once the graph being captured has been destroyed, and has finished running.
	AfterGraph(f func()) error

	// Close releases a queue that has been waited for. It then counts as drained.
	Close() error
}

// Runtime is what a device may do with its streams, and its users may not.
type Runtime[Buffer, Stream, Access any] interface {
	// NewStream returns a stream over a queue, which it owns even after an error.
	NewStream(Queue[Buffer]) (Stream, error)
	// Queue returns the queue under a stream that has a device.
	Queue(Stream) Queue[Buffer]
	// Watch calls f, which captures the stream, and returns the access of all that joins that capture,
	// so that the graph can be ordered as its work would have been.
	Watch(s Stream, f func() error) (Access, error)
}
