package device

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/internal/backend"
	"github.com/gemmtune/gemmtune/internal/inflight"
)

// maxQueuedErrors bounds what a stream that is never synchronised remembers.
const maxQueuedErrors = 16

// Stream is a queue of work that runs in order. It is safe for concurrent use.
//
// A buffer from [Stream.Alloc] belongs to its stream, which alone may write to it. Any stream may
// read it, and is made to wait for the last write first. So declare your own kernels' accesses, with
// [Stream.Enqueue]. Borrowed memory is the caller's to order.
type Stream struct {
	memory *Memory
	queue  backend.Queue[Buffer]

	calls   inflight.Calls
	closing sync.Once
	closed  atomic.Bool // set once its last work has run

	mu         sync.Mutex
	errors     []error
	dropped    int // errors beyond those
	workspaces workspaces
}

// Device returns the stream's device. A nil or zero Stream has none.
func (s *Stream) Device() Device {
	if s == nil || s.memory == nil {
		return nil
	}
	return s.memory.device
}

// Handle returns the CUstream of a GPU's stream.
func (s *Stream) Handle() uintptr {
	if s.Device() == nil {
		return 0
	}
	return s.queue.Handle()
}

// call calls f, unless the stream is closed. Close waits for it.
func (s *Stream) call(f func() error) error {
	if s.Device() == nil {
		return invalid("the stream is nil")
	}
	if !s.calls.Enter() {
		return fmt.Errorf("stream: %w", ErrClosed)
	}
	defer s.calls.Leave()
	return f()
}

// Enqueue orders the stream behind any other that the access conflicts with, and then calls launch
// to put work on it. An error is returned, and is also kept for the next [Stream.Sync].
func (s *Stream) Enqueue(access Access, launch func() error) error {
	return s.call(func() error {
		err := s.order(access)
		if err == nil {
			err = launch()
			access.enqueued()
		}
		if err != nil {
			s.remember(err)
		}
		return err
	})
}

// capturing leaves any trouble with the stream for its next use to report.
func (s *Stream) capturing() bool {
	capture, _ := s.queue.Capture()
	return capture != 0
}

// Forget takes an error that the caller has recovered from out of the stream's queue.
func (s *Stream) Forget(err error) {
	if s.Device() == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.errors = slices.DeleteFunc(s.errors, func(queued error) bool { return errors.Is(err, queued) })
}

func (s *Stream) remember(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A nested call's error comes round again, wrapped.
	if i := slices.IndexFunc(s.errors, func(inner error) bool { return errors.Is(err, inner) }); i >= 0 {
		s.errors[i] = err
	} else if len(s.errors) < maxQueuedErrors {
		s.errors = append(s.errors, err)
	} else {
		s.dropped++
	}
}

// Fill enqueues the setting of every byte of dst.
func (s *Stream) Fill(dst Buffer, value byte) error {
	return s.Enqueue(Access{Writes: []Buffer{dst}}, func() error {
		if err := dst.Holds(s.Device(), "the destination", dst.size); err != nil || dst.size <= 0 {
			return err
		}
		return s.queue.Fill(dst, value)
	})
}

// Copy enqueues a copy of src to the start of dst, which must not overlap it.
func (s *Stream) Copy(dst, src Buffer) error {
	return s.Enqueue(Access{Reads: []Buffer{src}, Writes: []Buffer{dst}}, func() error {
		if err := cmp.Or(src.Holds(s.Device(), "the source", src.size), dst.Holds(s.Device(), "the destination", src.size)); err != nil || src.size == 0 {
			return err
		}
		if apart := max(dst.Addr(), src.Addr()) - min(dst.Addr(), src.Addr()); apart < uintptr(src.size) {
			return invalid("the destination overlaps the source by %d bytes", src.size-int(apart))
		}
		return s.queue.Copy(dst, src)
	})
}

// Upload enqueues a copy of src to the start of dst. The caller may reuse src at once.
func (s *Stream) Upload(dst Buffer, src []byte) error {
	return s.Enqueue(Access{Writes: []Buffer{dst}}, func() error {
		if err := dst.Holds(s.Device(), "the destination", len(src)); err != nil || len(src) == 0 {
			return err
		}
		return s.queue.Upload(dst, src)
	})
}

// Download fills dst from the start of src, and then does as [Stream.Sync].
func (s *Stream) Download(dst []byte, src Buffer) error {
	return s.call(func() error {
		if err := src.Holds(s.Device(), "the source", len(dst)); err != nil {
			return err
		}
		err := s.order(Access{Reads: []Buffer{src}})
		if err == nil && len(dst) > 0 {
			err = s.queue.Download(dst, src)
		}
		if err != nil {
			return err
		}
		return s.sync()
	})
}

// Sync waits for the work on this stream. It returns any fault in that work, joined with the errors
// of whatever could not be enqueued since the last Sync.
func (s *Stream) Sync() error { return s.call(s.sync) }

func (s *Stream) sync() error {
	fault := s.queue.Sync()
	if errors.Is(fault, ErrCapturing) {
		return fault
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	all := append(slices.Clip(s.errors), fault)
	if s.dropped > 0 {
		all = append(all, fmt.Errorf("and %d more errors", s.dropped))
	}
	s.errors, s.dropped = nil, 0
	return errors.Join(all...)
}

// Trim waits for the stream, and gives its cached memory and its workspace back to the device.
func (s *Stream) Trim() error { return s.call(s.trim) }

func (s *Stream) trim() error {
	s.shedWorkspaces()
	return s.memory.pool.Trim(lane{s})
}

// Close does as [Stream.Sync] and [Stream.Trim], and releases the stream. Its buffers stay valid, and
// any stream may adopt or free them. Closing again does nothing.
func (s *Stream) Close() error {
	if s.Device() == nil {
		return invalid("the stream is nil")
	}
	if s.capturing() {
		return fmt.Errorf("closing it: %w", ErrCapturing)
	}
	return s.shutDown()
}

func (s *Stream) shutDown() (err error) {
	s.closing.Do(func() {
		s.calls.Close()
		err = errors.Join(s.sync(), s.trim(), s.queue.Close())
		s.closed.Store(true)
		s.memory.pool.Retire(lane{s})
		s.memory.mu.Lock()
		defer s.memory.mu.Unlock()
		delete(s.memory.streams, s)
	})
	return err
}
