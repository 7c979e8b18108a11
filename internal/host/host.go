// Package host is the CPU as a device. It lets the engine run, and be tested, with no GPU.
//
// Its streams do their work before they return, and its buffers are Go slices.
package host

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/backend"
)

const (
	// memoryBytes is all that the device claims to have, because Go ends a process that runs out.
	memoryBytes = 4 << 30
	pageBytes   = 1 << 20
)

// Open returns the host device.
func Open() device.Device {
	model := fmt.Sprintf("host/%s/%d", runtime.GOARCH, runtime.NumCPU())
	c := &cpu{info: device.Info{Address: device.Host, Model: model, MemoryBytes: memoryBytes}}
	c.memory, c.runtime = device.NewMemory(c, backend.Device[device.Buffer]{Storage: &storage{}, PageBytes: pageBytes})
	return c
}

type cpu struct {
	info    device.Info
	memory  *device.Memory
	runtime backend.Runtime[device.Buffer, *device.Stream, device.Access]
}

func (c *cpu) Info() device.Info                  { return c.info }
func (c *cpu) Memory() *device.Memory             { return c.memory }
func (c *cpu) NewStream() (*device.Stream, error) { return c.runtime.NewStream(queue{}) }
func (c *cpu) Close() error                       { return c.memory.Close() }

type storage struct{ held atomic.Int64 }

func (s *storage) Alloc(bytes int) (device.Buffer, error) {
	if s.held.Add(int64(bytes)) > memoryBytes {
		s.held.Add(-int64(bytes))
		return device.Buffer{}, fmt.Errorf("%w: the host device has %d bytes", device.ErrOutOfMemory, memoryBytes)
	}
	whole := device.BorrowHost(make([]byte, bytes+device.Alignment))
	skip := int(-whole.Addr() % device.Alignment)
	return whole.Slice(skip, skip+bytes), nil
}

func (s *storage) Free(b device.Buffer) error {
	s.held.Add(-int64(b.Len()))
	return nil
}

func (*storage) Lost() error { return nil }

// queue never holds any work, so it has nothing to wait for or to capture.
type queue struct{}

func (queue) Fill(dst device.Buffer, value byte) error {
	data := dst.Bytes()
	for i := range data {
		data[i] = value
	}
	return nil
}

func (queue) Copy(dst, src device.Buffer) error            { copy(dst.Bytes(), src.Bytes()); return nil }
func (queue) Upload(dst device.Buffer, src []byte) error   { copy(dst.Bytes(), src); return nil }
func (queue) Download(dst []byte, src device.Buffer) error { copy(dst, src.Bytes()); return nil }

func (queue) Handle() uintptr                           { return 0 }
func (queue) Sync() error                               { return nil }
func (queue) Drain() error                              { return nil }
func (queue) Follow(backend.Queue[device.Buffer]) error { return nil }
func (queue) Capture() (uint64, error)                  { return 0, nil }
func (queue) AfterGraph(func()) error                   { return device.ErrUnsupported }
func (queue) Close() error                              { return nil }
