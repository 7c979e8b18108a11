package device

import "sync"

// Workspace is the scratch memory of one stream. Kernels on a stream run in turn, so they can share
// it. The zero Workspace is empty and ready.
type Workspace struct {
	mu     sync.Mutex
	buffer Buffer
}

// Use calls enqueue with at least that many bytes, growing the workspace on its stream if need be.
// Calls take turns, so a GEMM of several kernels is not interleaved with another's.
func (w *Workspace) Use(stream Stream, bytes int, enqueue func(Buffer) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.buffer.Len() < bytes {
		if err := w.free(stream); err != nil {
			return err
		}
		var err error
		if w.buffer, err = stream.Alloc(bytes); err != nil {
			return err
		}
	}
	return enqueue(w.buffer)
}

// Free releases the memory once the work already on its stream has run.
func (w *Workspace) Free(stream Stream) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.free(stream)
}

func (w *Workspace) free(stream Stream) error {
	old := w.buffer
	w.buffer = Buffer{}
	return stream.Free(old)
}
