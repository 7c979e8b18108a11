package device

import (
	"errors"
	"fmt"
	"slices"
)

// Access lists the buffers that a piece of work reads and writes. [Stream.Enqueue] uses it to order the work
// after conflicting work on other streams.
type Access struct{ Reads, Writes []Buffer }

// order makes the stream wait for any work on other streams that conflicts with access.
func (s *Stream) order(access Access) error {
	for _, b := range access.Writes {
		if err := s.orderBuffer(b, "the output", (*allocation).orderWrite); err != nil {
			return err
		}
	}
	for _, b := range access.Reads {
		if err := s.orderBuffer(b, "an input", (*allocation).orderRead); err != nil {
			return err
		}
	}
	s.memory.recorder.record(s, access)
	return nil
}

// orderBuffer validates b and calls orderUse on its allocation. Errors refer to the buffer as name.
func (s *Stream) orderBuffer(b Buffer, name string, orderUse func(*allocation, *Stream) error) error {
	if b.allocation == nil {
		return nil // the caller synchronizes borrowed memory
	}
	if err := b.Holds(s.Device(), name, b.size); err != nil {
		return err
	}
	if err := orderUse(b.allocation, s); err != nil {
		return fmt.Errorf("%s, at %#x: %w", name, b.Addr(), err)
	}
	return nil
}

// markWritten is called once the work with this access has been enqueued. The next read of a written buffer
// must then wait for the writer, even on a stream that has waited before.
func (access Access) markWritten() {
	for _, b := range access.Writes {
		if a := b.allocation; a != nil {
			a.mu.Lock()
			a.syncedReaders = a.syncedReaders[:0]
			a.mu.Unlock()
		}
	}
}

// Adopt makes this stream the owner of b, so that it may write to b. Work that is enqueued on the stream
// afterwards waits for the buffer's previous owner and readers. Adopting a slice adopts its whole buffer.
func (s *Stream) Adopt(b Buffer) error {
	return s.whileOpen(func() error {
		if err := b.Holds(s.Device(), "the buffer", b.size); err != nil {
			return err
		}
		a := b.allocation
		if a == nil {
			return nil // borrowed memory has no owner
		}

		a.mu.Lock()
		defer a.mu.Unlock()
		if err := a.addWriter(s); err != nil {
			return err
		}
		a.owner = s
		return nil
	})
}

// orderRead makes the next work on s wait for the latest write to the allocation.
func (a *allocation) orderRead(s *Stream) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.writers) == 1 && a.writers[0] == s {
		return nil
	}

	a.readers = addStream(a.readers, s)
	if slices.Contains(a.syncedReaders, s) {
		return nil
	}

	unordered, err := s.waitForAll(slices.Clone(a.writers))
	if len(unordered) == 0 {
		a.syncedReaders = addStream(a.syncedReaders, s)
	}
	return err
}

// orderWrite checks that s owns the allocation, and makes the next work on s wait for every other use of it.
func (a *allocation) orderWrite(s *Stream) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.owner != s {
		return ErrNotOwned
	}
	return a.addWriter(s)
}

// addWriter makes s wait for the allocation's readers and writers, and lists s as a writer. A stream that s
// could not wait for stays listed, so that a later use waits for it. The caller must hold a.mu.
func (a *allocation) addWriter(s *Stream) (err error) {
	a.readers, err = s.waitForAll(a.readers)
	if err != nil {
		return err
	}
	a.writers, err = s.waitForAll(a.writers)
	a.writers = append(a.writers, s)
	return err
}

// addStream adds s to a set of streams. When the set grows, any closed streams are dropped from it.
func addStream(set []*Stream, s *Stream) []*Stream {
	if slices.Contains(set, s) {
		return set
	}
	set = slices.DeleteFunc(set, func(other *Stream) bool { return other.closed.Load() })
	return append(set, s)
}

// waitForAll calls waitFor on each of the other streams. It filters the slice in place, and returns the
// streams that s is still not ordered after.
func (s *Stream) waitForAll(others []*Stream) (unordered []*Stream, failure error) {
	unordered = slices.DeleteFunc(others, func(other *Stream) bool {
		ordered, err := s.waitFor(other)
		failure = errors.Join(failure, err)
		return ordered
	})
	return unordered, failure
}

// waitFor makes later work on s wait for the work already on other, without blocking the caller. It reports
// whether that order is now guaranteed.
//
// While s is being captured, waitFor reports false for any other open stream. Captured work does not run yet,
// so it is ordered when the graph is launched.
func (s *Stream) waitFor(other *Stream) (ordered bool, err error) {
	if other == s || other.closed.Load() {
		return true, nil
	}
	captureID, err := s.queue.CaptureID()
	if err != nil {
		return false, err
	}
	capturing := captureID != 0

	err = s.queue.WaitFor(other.queue)
	if capturing && errors.Is(err, ErrCapturing) {
		return false, nil
	}
	return !capturing && err == nil, err
}
