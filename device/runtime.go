package device

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/device/internal/memory"
	"github.com/gemmtune/gemmtune/internal/backend"
)

// NewMemory is how this module's devices get their [Memory]. Its types are internal, so no other module can call it.
func NewMemory(dev Device, b backend.Device[Buffer]) (*Memory, backend.Runtime[Buffer, *Stream, Access]) {
	m := &Memory{device: dev, storage: b.Storage, streams: map[*Stream]bool{}, allocations: map[*allocation]bool{}}
	m.watchers.seen = map[*Stream]*Access{}
	m.pool.Config = memory.Config[Buffer]{
		Storage: b.Storage, Capacity: dev.Info().MemoryBytes, PageBytes: b.PageBytes, Shed: m.shed, Warn: m.warn,
	}
	return m, runtime{m}
}

// runtime implements [backend.Runtime].
type runtime struct{ *Memory }

func (r runtime) NewStream(queue backend.Queue[Buffer]) (*Stream, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, errors.Join(fmt.Errorf("%s: %w", r.device.Info().Address, ErrClosed), queue.Close())
	}
	s := &Stream{memory: r.Memory, queue: queue}
	r.streams[s] = true
	return s, nil
}

func (runtime) Queue(s *Stream) backend.Queue[Buffer] { return s.queue }

func (runtime) Watch(s *Stream, f func() error) (Access, error) { return s.watch(f) }
