// Package host is the CPU as a device. It lets the engine run, and be tested, with no GPU.
//
// Its streams do their work before they return, and its buffers are Go slices.
package host

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/device"
)

// maxAlloc bounds a buffer, because Go ends a process whose allocation fails.
const maxAlloc = 2 << 30

// Open returns the host device.
func Open() device.Device {
	model := fmt.Sprintf("host/%s/%d", runtime.GOARCH, runtime.NumCPU())
	return &cpu{device.Info{Address: device.Host, Model: model}}
}

type cpu struct{ info device.Info }

func (c *cpu) Info() device.Info                 { return c.info }
func (c *cpu) NewStream() (device.Stream, error) { return &stream{cpu: c}, nil }
func (c *cpu) Close() error                      { return nil }

type stream struct {
	cpu       *cpu
	workspace device.Workspace
	closed    atomic.Bool
}

func (s *stream) Device() device.Device        { return s.cpu }
func (s *stream) Workspace() *device.Workspace { return &s.workspace }
func (s *stream) Free(device.Buffer) error     { return s.Synchronize() }

func (s *stream) Alloc(bytes int) (device.Buffer, error) {
	switch err := s.Synchronize(); {
	case err != nil:
		return device.Buffer{}, err
	case bytes < 0:
		return device.Buffer{}, fmt.Errorf("%w: cannot allocate %d bytes", device.ErrInvalidOperand, bytes)
	case bytes > maxAlloc:
		return device.Buffer{}, fmt.Errorf("%w: %d bytes asked, and a host buffer has at most %d", device.ErrOutOfMemory, bytes, maxAlloc)
	}
	whole := device.BorrowHost(make([]byte, bytes+device.Alignment))
	skip := int(-whole.Addr() % device.Alignment)
	return whole.Slice(skip, skip+bytes), nil
}

func (s *stream) Fill(dst device.Buffer, value byte) error {
	data, err := s.memory(dst, "the destination", dst.Len())
	for i := range data {
		data[i] = value
	}
	return err
}

func (s *stream) Upload(dst device.Buffer, src []byte) error {
	data, err := s.memory(dst, "the destination", len(src))
	copy(data, src)
	return err
}

func (s *stream) Download(dst []byte, src device.Buffer) error {
	data, err := s.memory(src, "the source", len(dst))
	copy(dst, data)
	return err
}

func (s *stream) memory(b device.Buffer, name string, bytes int) ([]byte, error) {
	if err := s.Synchronize(); err != nil {
		return nil, err
	}
	if err := b.Holds(s.cpu, name, bytes); err != nil {
		return nil, err
	}
	return b.Bytes(), nil
}

func (s *stream) Synchronize() error {
	if s.closed.Load() {
		return fmt.Errorf("stream: %w", device.ErrClosed)
	}
	return nil
}

func (s *stream) Close() error {
	s.closed.Store(true)
	return nil
}
