package device

import (
	"errors"
	"sync"
)

// Workspace is the scratch memory of one stream. Kernels on a stream run in turn, so a buffer can be
// lent again as soon as its last user has been enqueued. The zero Workspace is empty and ready.
type Workspace struct {
	mu   sync.Mutex
	idle []Buffer
}

// Use calls enqueue with that many bytes, which it allocates on its stream if need be.
// Calls that overlap, whether nested or from several goroutines, get different memory.
func (w *Workspace) Use(stream Stream, bytes int, enqueue func(Buffer) error) (err error) {
	if bytes == 0 {
		return enqueue(Buffer{})
	}
	buffer := w.take()
	if buffer.Len() < bytes {
		if err := stream.Free(buffer); err != nil {
			return err
		}
		if buffer, err = stream.Alloc(bytes); err != nil {
			return err
		}
	}
	defer w.give(buffer)
	return enqueue(buffer.Slice(0, bytes))
}

func (w *Workspace) take() (b Buffer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := len(w.idle) - 1; last >= 0 {
		b, w.idle = w.idle[last], w.idle[:last]
	}
	return b
}

func (w *Workspace) give(b Buffer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.idle = append(w.idle, b)
}

// Free releases the memory that is not in use, once the work already on its stream has run.
func (w *Workspace) Free(stream Stream) (err error) {
	for b := w.take(); b.Len() > 0; b = w.take() {
		err = errors.Join(err, stream.Free(b))
	}
	return err
}
