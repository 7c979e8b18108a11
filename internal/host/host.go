// Package host implements [device.Device] on the CPU, so that the engine can run and be tested with no GPU.
//
// The device's streams are synchronous: each call does its work before it returns. Its buffers are Go slices.
package host

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/backend"
	"github.com/gemmtune/gemmtune/internal/hostmem"
)

const (
	// memoryBytes caps the device's memory. A system may grant more memory than it has, and then kill the process
	// that uses it.
	memoryBytes = 4 << 30
	// pageBytes is the size of a page that small buffers share.
	pageBytes = 1 << 20
)

// Open returns the host device.
func Open() device.Device {
	model := fmt.Sprintf("host/%s/%d", runtime.GOARCH, runtime.NumCPU())
	c := &cpu{info: device.Info{Address: device.Host, Model: model, MemoryBytes: memoryBytes}}
	c.memory, c.runtime = device.NewMemory(c, backend.Device[device.Buffer]{Storage: &storage{}, PageBytes: pageBytes})
	return c
}

// cpu implements [device.Device].
type cpu struct {
	info    device.Info
	memory  *device.Memory
	runtime backend.Runtime[device.Buffer, *device.Stream, device.Access]
}

func (c *cpu) Info() device.Info                  { return c.info }
func (c *cpu) Memory() *device.Memory             { return c.memory }
func (c *cpu) NewStream() (*device.Stream, error) { return c.runtime.NewStream(queue{}) }
func (c *cpu) Close() error                       { return c.memory.Close() }

// storage implements [backend.Storage] on the Go heap, because a program may keep a buffer's bytes after it has
// closed the device.
type storage struct{ allocatedBytes atomic.Int64 }

func (s *storage) Alloc(bytes int) (device.Buffer, error) {
	if s.allocatedBytes.Add(int64(bytes)) > memoryBytes {
		s.allocatedBytes.Add(-int64(bytes))
		return device.Buffer{}, fmt.Errorf("%w: the host device has %d bytes", device.ErrOutOfMemory, memoryBytes)
	}
	if err := hostmem.Check(bytes); err != nil {
		s.allocatedBytes.Add(-int64(bytes))
		return device.Buffer{}, err
	}

	// Go does not guarantee the alignment, so allocate extra bytes and skip to the first aligned address.
	whole := device.BorrowHost(make([]byte, bytes+device.Alignment))
	skip := int(-whole.Addr() % device.Alignment)
	return whole.Slice(skip, skip+bytes), nil
}

func (s *storage) Free(b device.Buffer) error {
	s.allocatedBytes.Add(-int64(b.Len()))
	return nil
}

func (*storage) Lost() error { return nil }

// queue implements [backend.Queue]. It never holds pending work, so it has nothing to wait for or to capture.
type queue struct{}

func (queue) Fill(dst device.Buffer, value byte) error {
	data := dst.Bytes()
	for i := range data {
		data[i] = value
	}
	return nil
}

func (queue) Copy(dst, src device.Buffer) error {
	copy(dst.Bytes(), src.Bytes())
	return nil
}

func (queue) Upload(dst device.Buffer, src []byte) error {
	copy(dst.Bytes(), src)
	return nil
}

func (queue) Download(dst []byte, src device.Buffer) error {
	copy(dst, src.Bytes())
	return nil
}

func (queue) Handle() uintptr                            { return 0 }
func (queue) Sync() error                                { return nil }
func (queue) Drain() error                               { return nil }
func (queue) WaitFor(backend.Queue[device.Buffer]) error { return nil }
func (queue) Unfinished() uint64                         { return 0 }
func (queue) Mark()                                      {}
func (queue) Capturing() bool                            { return false }
func (queue) CaptureID() (uint64, error)                 { return 0, nil }
func (queue) AfterGraph(func()) error                    { return device.ErrUnsupported }
func (queue) Close() error                               { return nil }
