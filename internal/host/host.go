// Package host implements [device.Device] on the CPU, so that the engine can run and be tested with no GPU.
//
// The device's streams are synchronous: each call does its work before it returns.
package host

import (
	"fmt"
	"runtime"
	"sync"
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

// storage implements [backend.Storage] in the host's memory.
type storage struct {
	allocatedBytes atomic.Int64
	freeByAddress  sync.Map // holds the function that frees each buffer
}

func (s *storage) Alloc(bytes int) (device.Buffer, error) {
	if s.allocatedBytes.Add(int64(bytes)) > memoryBytes {
		s.allocatedBytes.Add(-int64(bytes))
		return device.Buffer{}, fmt.Errorf("%w: the host device has %d bytes", device.ErrOutOfMemory, memoryBytes)
	}

	// Go does not guarantee the alignment, so allocate extra bytes and skip to the first aligned address.
	data, free, err := hostmem.Make[byte](bytes + device.Alignment)
	if err != nil {
		s.allocatedBytes.Add(-int64(bytes))
		return device.Buffer{}, err
	}
	whole := device.BorrowHost(data)
	skip := int(-whole.Addr() % device.Alignment)
	buffer := whole.Slice(skip, skip+bytes)
	s.freeByAddress.Store(buffer.Addr(), free)
	return buffer, nil
}

func (s *storage) Free(b device.Buffer) error {
	if free, found := s.freeByAddress.LoadAndDelete(b.Addr()); found {
		free.(func())()
	}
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
