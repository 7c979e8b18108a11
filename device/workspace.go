package device

import (
	"errors"
	"time"

	"github.com/gemmtune/gemmtune/device/internal/memory"
)

// reclaimPause is how long workspaces go without a reclaim after one that did not help. A reclaim waits
// for streams, so on a full device every launch would otherwise stall.
const reclaimPause = time.Second

// workspaces is the scratch memory that a stream keeps between uses. Its kernels run in turn, so a
// block can be lent again as soon as its last user has been enqueued.
type workspaces struct {
	eager []*memory.Block[Buffer]
	// captured is for the latest capture alone. Each graph keeps its own for as long as it lives.
	captured []*memory.Block[Buffer]
	capture  uint64
}

// WithWorkspace calls enqueue with that many bytes of scratch memory for work on this stream.
// Calls that overlap, whether nested or from several goroutines, get different memory, and so does
// each graph that is captured.
func (s *Stream) WithWorkspace(bytes int, enqueue func(Buffer) error) error {
	return s.call(func() error {
		if bytes <= 0 {
			return enqueue(Buffer{})
		}
		capture, err := s.queue.Capture()
		if err != nil {
			return err
		}
		block := s.takeWorkspace(capture)
		if block == nil || block.Size < bytes {
			if block, err = s.growWorkspace(capture, block, bytes); err != nil {
				return err
			}
		}
		defer s.keepWorkspace(capture, block)
		return enqueue(view(block).Slice(0, bytes))
	})
}

// idle returns the blocks kept for a capture, or for none. The caller holds the stream's lock.
func (w *workspaces) idle(capture uint64) *[]*memory.Block[Buffer] {
	if capture == 0 {
		return &w.eager
	}
	if capture != w.capture {
		w.capture, w.captured = capture, nil
	}
	return &w.captured
}

func (s *Stream) takeWorkspace(capture uint64) (block *memory.Block[Buffer]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := s.workspaces.idle(capture)
	if last := len(*idle) - 1; last >= 0 {
		block, *idle = (*idle)[last], (*idle)[:last]
	}
	return block
}

func (s *Stream) keepWorkspace(capture uint64, block *memory.Block[Buffer]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := s.workspaces.idle(capture)
	*idle = append(*idle, block)
}

func (s *Stream) growWorkspace(capture uint64, old *memory.Block[Buffer], bytes int) (*memory.Block[Buffer], error) {
	pool := &s.memory.pool
	if capture == 0 {
		if old != nil {
			pool.Free(old, lane{s})
		}
		if until := s.memory.pausedUntil.Load(); until != nil && time.Now().Before(*until) {
			return s.allocate(lane{s}, bytes, pool.TryAlloc)
		}
		block, err := s.allocate(lane{s}, bytes, pool.Alloc)
		if errors.Is(err, ErrOutOfMemory) {
			s.memory.pausedUntil.Store(new(time.Now().Add(reclaimPause)))
		}
		return block, err
	}
	// A graph can be launched on any stream, so its memory is on no lane. It keeps the old block too.
	block, err := s.allocate(nil, bytes, pool.Alloc)
	if err != nil {
		return nil, err
	}
	if err := s.queue.AfterGraph(func() { pool.Free(block) }); err != nil {
		pool.Free(block)
		return nil, err
	}
	return block, nil
}

func (s *Stream) shedWorkspaces() {
	for block := s.takeWorkspace(0); block != nil; block = s.takeWorkspace(0) {
		s.memory.pool.Free(block, lane{s})
	}
}
