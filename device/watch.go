package device

import (
	"slices"
	"sync"
	"sync/atomic"
)

// watchers are the streams of a device whose accesses are being collected.
type watchers struct {
	count atomic.Int32
	mu    sync.Mutex
	seen  map[*Stream]*Access
}

func (s *Stream) watch(f func() error) (access Access, err error) {
	err = s.call(func() error {
		w := &s.memory.watchers
		if !w.begin(s, &access) {
			return ErrCapturing
		}
		defer w.end(s)
		return f()
	})
	return access, err
}

func (w *watchers) begin(s *Stream, into *Access) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen[s] != nil {
		return false
	}
	w.seen[s] = into
	w.count.Add(1)
	return true
}

func (w *watchers) end(s *Stream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.seen, s)
	w.count.Add(-1)
}

func (w *watchers) note(s *Stream, access Access) {
	if w.count.Load() == 0 {
		return
	}
	capture, _ := s.queue.Capture() // a stream that cannot tell cannot launch either
	if capture == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for watched, seen := range w.seen {
		if theirs, _ := watched.queue.Capture(); theirs == capture {
			seen.Reads, seen.Writes = union(seen.Reads, access.Reads), union(seen.Writes, access.Writes)
		}
	}
}

// union adds one buffer for each allocation that is new. Borrowed memory needs no order.
func union(set, more []Buffer) []Buffer {
	for _, b := range more {
		if b.allocation != nil && !slices.ContainsFunc(set, func(had Buffer) bool { return had.allocation == b.allocation }) {
			set = append(set, b)
		}
	}
	return set
}
