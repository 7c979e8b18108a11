package device

import (
	"slices"
	"sync"
	"sync/atomic"
)

// accessRecorder collects the buffers that work uses while a device's streams are being captured. A launch of
// the resulting graph can then be ordered as the work itself would have been.
type accessRecorder struct {
	active   atomic.Int32 // len(accesses), so that an ordinary launch can skip the lock
	mu       sync.Mutex
	accesses map[*Stream]*Access // keyed by the stream on which each capture began
}

// recordAccess calls capture, which captures s into a graph, and returns the buffers that the captured work uses.
func (s *Stream) recordAccess(capture func() error) (access Access, err error) {
	err = s.whileOpen(func() error {
		recorder := &s.memory.recorder
		if !recorder.begin(s, &access) {
			return ErrCapturing
		}
		defer recorder.end(s)
		return capture()
	})
	return access, err
}

// begin starts recording the capture of s. It returns false if s is already being recorded.
func (r *accessRecorder) begin(s *Stream, into *Access) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.accesses[s] != nil {
		return false
	}
	r.accesses[s] = into
	r.active.Add(1)
	return true
}

func (r *accessRecorder) end(s *Stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.accesses, s)
	r.active.Add(-1)
}

// record adds access to the recording of the capture that s is part of, if there is one. The capture may have
// begun on another stream.
func (r *accessRecorder) record(s *Stream, access Access) {
	if r.active.Load() == 0 {
		return
	}
	captureID, _ := s.queue.CaptureID() // if this query fails, the launch will fail and report the error
	if captureID == 0 {
		return
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for origin, recorded := range r.accesses {
		if originID, _ := origin.queue.CaptureID(); originID == captureID {
			recorded.Reads = addAllocations(recorded.Reads, access.Reads)
			recorded.Writes = addAllocations(recorded.Writes, access.Writes)
		}
	}
}

// addAllocations appends to set each buffer whose allocation is not yet in the set. It skips borrowed
// buffers, which streams do not order.
func addAllocations(set, buffers []Buffer) []Buffer {
	for _, b := range buffers {
		sameAllocation := func(other Buffer) bool { return other.allocation == b.allocation }
		if b.allocation != nil && !slices.ContainsFunc(set, sameAllocation) {
			set = append(set, b)
		}
	}
	return set
}
