package device

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/gemmtune/gemmtune/device/internal/memory"
	"github.com/gemmtune/gemmtune/internal/backend"
)

// Memory is a device's caching allocator, from which [Stream.Alloc] and workspaces draw.
// It is safe for concurrent use.
type Memory struct {
	device  Device
	pool    memory.Pool[Buffer]
	storage backend.Storage[Buffer]
	logger  atomic.Pointer[zerolog.Logger]

	pausedUntil atomic.Pointer[time.Time] // see reclaimPause
	watchers    watchers

	mu          sync.Mutex
	streams     map[*Stream]bool
	allocations map[*allocation]bool
	closed      bool
}

// Stats are the figures of a [Memory], in bytes but for the last.
type Stats struct {
	Used     int // asked for, and not yet freed
	Padding  int // by which those blocks are larger than was asked
	Reserved int // held from the device: the two above, and what is cached
	Peak     int // the most that Reserved has been
	Reclaims int // the times that the device or the limit ran out
}

// Stats returns the present figures.
func (m *Memory) Stats() Stats { return Stats(m.pool.Stats()) }

// SetLimit bounds [Stats.Reserved] from now on. Zero means no bound.
func (m *Memory) SetLimit(bytes int) { m.pool.SetLimit(bytes) }

// SetLogger says where to warn of each reclaim.
func (m *Memory) SetLogger(logger *zerolog.Logger) { m.logger.Store(logger) }

// Release gives cached memory and idle workspaces back to the device, and returns how much.
// It waits for the streams that last used them.
func (m *Memory) Release() (bytes int, err error) { return m.pool.Release() }

// Retry calls f, which takes device memory in some other way, as loading a module does.
// If f returns an [ErrOutOfMemory], Retry releases what it can and calls f once more.
func (m *Memory) Retry(f func() error) error { return m.pool.Retry(f) }

func (m *Memory) warn(cause error, released int) {
	if logger := m.logger.Load(); logger != nil {
		logger.Warn().Err(cause).Int("released_bytes", released).Msg("reclaimed cached memory")
	}
}

func (m *Memory) openStreams() []*Stream {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.streams))
}

func (m *Memory) shed() {
	for _, s := range m.openStreams() {
		s.shedWorkspaces()
	}
}

// Capturing reports whether any of the device's streams is being captured into a graph.
func (m *Memory) Capturing() bool { return slices.ContainsFunc(m.openStreams(), (*Stream).capturing) }

// Close waits for every stream, closes it, and frees every buffer. Closing the device does this too.
// Call it first if kernels must have run before they are unloaded.
func (m *Memory) Close() (err error) {
	if m.Capturing() { // so its earlier work cannot be waited for
		return fmt.Errorf("closing %s: %w", m.device.Info().Address, ErrCapturing)
	}
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	for _, s := range m.openStreams() {
		err = errors.Join(err, s.shutDown())
	}
	m.mu.Lock()
	remaining := slices.Collect(maps.Keys(m.allocations))
	m.mu.Unlock()
	for _, a := range remaining {
		_ = a.free() // it fails only if another device's stream has just freed it
	}
	return errors.Join(err, m.pool.Close())
}
