package device

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/device/internal/memory"
)

// allocation is the state behind a buffer from [Stream.Alloc], and all slices of it.
type allocation struct {
	memory *Memory
	block  *memory.Block[Buffer]

	freed atomic.Bool

	mu    sync.Mutex
	owner *Stream // which alone may write
	// writers and readers are the streams whose use of it the next write must follow. There is one
	// writer, unless a capture kept it from following the last.
	writers, readers []*Stream
	informed         []*Stream // the readers that have followed the latest write
}

func view(b *memory.Block[Buffer]) Buffer { return b.Page.Slice(b.Offset, b.Offset+b.Size) }

// Alloc returns uninitialised memory that belongs to the stream.
// If the device is full, it waits for other streams and takes back what they have cached.
func (s *Stream) Alloc(bytes int) (buffer Buffer, err error) {
	if bytes < 0 {
		return Buffer{}, invalid("cannot allocate %d bytes", bytes)
	}
	err = s.call(func() error {
		if err := s.memory.storage.Lost(); err != nil || bytes == 0 {
			return err
		}
		block, err := s.allocate(lane{s}, bytes, s.memory.pool.Alloc)
		if err != nil {
			return err
		}
		buffer = view(block)
		buffer.allocation = &allocation{memory: s.memory, block: block, owner: s, writers: []*Stream{s}}
		s.memory.mu.Lock()
		defer s.memory.mu.Unlock()
		s.memory.allocations[buffer.allocation] = true
		return nil
	})
	return buffer, err
}

func (s *Stream) allocate(l memory.Lane, bytes int, alloc func(memory.Lane, int) (*memory.Block[Buffer], error)) (*memory.Block[Buffer], error) {
	block, err := alloc(l, bytes)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes, with %d in use: %w", bytes, s.memory.Stats().Used, err)
	}
	return block, nil
}

// Free releases a whole buffer from [Stream.Alloc], without waiting. Its memory is not reused until
// the work now on this stream, and on any other that has used it, has run. Under capture it is
// refused, because the graph may use the buffer.
func (s *Stream) Free(b Buffer) error {
	switch a := b.allocation; {
	case b == Buffer{}:
		return nil
	case a == nil:
		return invalid("borrowed memory cannot be freed")
	case b.size != a.block.Size:
		return invalid("a slice of %d bytes cannot be freed, only the whole %d", b.size, a.block.Size)
	}
	if err := b.Holds(s.Device(), "the buffer", b.size); err != nil {
		return err
	}
	if s.capturing() {
		return fmt.Errorf("freeing a buffer: %w", ErrCapturing)
	}
	return b.allocation.free(lane{s})
}

func (a *allocation) free(users ...memory.Lane) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.freed.Swap(true) {
		return ErrFreed
	}
	for _, s := range slices.Concat(a.readers, a.writers) {
		users = append(users, lane{s})
	}
	a.memory.pool.Free(a.block, slices.DeleteFunc(users, func(l memory.Lane) bool { return l.(lane).closed.Load() })...)
	a.memory.mu.Lock()
	defer a.memory.mu.Unlock()
	delete(a.memory.allocations, a)
	return nil
}

// lane is a stream as the allocator sees it.
type lane struct{ *Stream }

func (l lane) Drain() error { return l.queue.Drain() }

// Follow is called with the pool locked. Under capture, a wait would need an event, and so perhaps a reclaim.
func (l lane) Follow(other memory.Lane) error {
	if l.capturing() {
		return ErrCapturing
	}
	done, err := l.follow(other.(lane).Stream)
	if !done && err == nil {
		return ErrCapturing
	}
	return err
}
