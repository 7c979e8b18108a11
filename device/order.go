package device

import (
	"errors"
	"fmt"
	"slices"
)

// Access is the memory that some work reads and writes.
type Access struct{ Reads, Writes []Buffer }

// order makes the stream wait for the other streams' work that conflicts with an access.
func (s *Stream) order(access Access) error {
	for _, b := range access.Writes {
		if err := s.orderBuffer(b, "the output", (*allocation).write); err != nil {
			return err
		}
	}
	for _, b := range access.Reads {
		if err := s.orderBuffer(b, "an input", (*allocation).read); err != nil {
			return err
		}
	}
	s.memory.watchers.note(s, access)
	return nil
}

func (s *Stream) orderBuffer(b Buffer, name string, use func(*allocation, *Stream) error) error {
	if b.allocation == nil {
		return nil
	}
	if err := b.Holds(s.Device(), name, b.size); err != nil {
		return err
	}
	if err := use(b.allocation, s); err != nil {
		return fmt.Errorf("%s, at %#x: %w", name, b.Addr(), err)
	}
	return nil
}

// enqueued follows the launch of work with that access, so that readers wait again from now on.
func (access Access) enqueued() {
	for _, b := range access.Writes {
		if a := b.allocation; a != nil {
			a.mu.Lock()
			a.informed = a.informed[:0]
			a.mu.Unlock()
		}
	}
}

// Adopt hands a buffer over to this stream, which may then write to it. The stream's later work waits
// for the buffer's former owner. A slice stands for its whole buffer.
func (s *Stream) Adopt(b Buffer) error {
	return s.call(func() error {
		if err := b.Holds(s.Device(), "the buffer", b.size); err != nil || b.allocation == nil {
			return err
		}
		a := b.allocation
		a.mu.Lock()
		defer a.mu.Unlock()
		err := a.claim(s)
		if err == nil {
			a.owner = s
		}
		return err
	})
}

// read orders a stream's next work after the last write.
func (a *allocation) read(s *Stream) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.writers) == 1 && a.writers[0] == s {
		return nil
	}
	if a.readers = with(a.readers, s); slices.Contains(a.informed, s) {
		return nil
	}
	pending, err := s.followAll(slices.Clone(a.writers))
	if len(pending) == 0 {
		a.informed = with(a.informed, s)
	}
	return err
}

// write orders the owner's next work after every other use.
func (a *allocation) write(s *Stream) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.owner != s {
		return ErrNotOwned
	}
	return a.claim(s)
}

// claim makes a stream a writer, behind every other user. One that it could not follow stays listed.
func (a *allocation) claim(s *Stream) (err error) {
	if a.readers, err = s.followAll(a.readers); err != nil {
		return err
	}
	a.writers, err = s.followAll(a.writers)
	a.writers = append(a.writers, s)
	return err
}

// with returns a set of streams with one more, and without those that have closed.
func with(set []*Stream, s *Stream) []*Stream {
	if slices.Contains(set, s) {
		return set
	}
	return append(slices.DeleteFunc(set, func(other *Stream) bool { return other.closed.Load() }), s)
}

// followAll follows each of some streams, and cuts the slice to those for which that is not yet so.
func (s *Stream) followAll(others []*Stream) (pending []*Stream, failure error) {
	pending = slices.DeleteFunc(others, func(other *Stream) bool {
		done, err := s.follow(other)
		failure = errors.Join(failure, err)
		return done
	})
	return pending, failure
}

// follow makes the stream's later work wait for another's, and reports whether that is now so.
// A stream that is being captured runs nothing yet, so its order is settled when the graph is launched.
func (s *Stream) follow(other *Stream) (done bool, err error) {
	if other == s || other.closed.Load() {
		return true, nil
	}
	capture, err := s.queue.Capture()
	if err != nil {
		return false, err
	}
	if err = s.queue.Follow(other.queue); capture != 0 && errors.Is(err, ErrCapturing) {
		err = nil
	}
	return capture == 0 && err == nil, err
}
