package cuda

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/backend"
)

// queue is a CUstream. It implements [backend.Queue].
type queue struct {
	device   *Device
	handle   uintptr
	borrowed bool

	// life is shared by whoever uses the handles without the stream's own guard.
	life   sync.RWMutex
	closed bool

	// tail is the event by which others wait for the queue. It is made beforehand, so that waiting
	// works on a full device. While frozen, it stands at the start of a capture of ours.
	marking sync.Mutex
	tail    uintptr
	frozen  bool
}

// NewStream returns a stream that does not wait for the default stream.
func (d *Device) NewStream() (*device.Stream, error) {
	q := &queue{device: d}
	if err := d.create(cuStreamCreate, uintptr(unsafe.Pointer(&q.handle)), streamNonBlocking); err != nil {
		return nil, err
	}
	return q.attach()
}

// BorrowStream wraps a CUstream or cudaStream_t of the GPU's primary context; zero is the default
// stream. Keep the result, which holds the stream's workspace, and close it before destroying the handle.
func (d *Device) BorrowStream(handle uintptr) (*device.Stream, error) {
	const perThread = 2
	if handle == perThread {
		return nil, fmt.Errorf("%w: a goroutine has no thread of its own, and so no per-thread default stream", device.ErrInvalidOperand)
	}
	return (&queue{device: d, handle: handle, borrowed: true}).attach()
}

func (q *queue) attach() (*device.Stream, error) {
	if err := q.device.create(cuEventCreate, uintptr(unsafe.Pointer(&q.tail)), eventDisableTiming); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q.device.runtime.NewStream(q)
}

// queueOf returns the queue of one of the GPU's streams.
func (d *Device) queueOf(s *device.Stream) (*queue, error) {
	if s.Device() == nil || s.Device().Info().Address != d.info.Address {
		return nil, fmt.Errorf("%w: the stream is not on %s", device.ErrInvalidOperand, d.info.Address)
	}
	return d.runtime.Queue(s).(*queue), nil
}

// enqueue is [device.Stream.Enqueue] on one of the GPU's streams, for work whose memory is unknown.
func (d *Device) enqueue(s *device.Stream, launch func() error) error {
	if _, err := d.queueOf(s); err != nil {
		return err
	}
	return s.Enqueue(device.Access{}, launch)
}

func (q *queue) Handle() uintptr { return q.handle }

func (q *queue) Fill(dst device.Buffer, value byte) error {
	return q.device.call(cuMemsetD8Async, dst.Addr(), uintptr(value), uintptr(dst.Len()), q.handle)
}

func (q *queue) Copy(dst, src device.Buffer) error {
	return q.device.call(cuMemcpyDtoDAsync, dst.Addr(), src.Addr(), uintptr(src.Len()), q.handle)
}

// The driver is done with pageable memory, which Go's is, by the time that a copy returns.
// A captured copy would come back for it.

func (q *queue) Upload(dst device.Buffer, src []byte) error {
	if err := q.notCapturing(); err != nil {
		return err
	}
	return q.device.call(cuMemcpyHtoDAsync, dst.Addr(), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), q.handle)
}

func (q *queue) Download(dst []byte, src device.Buffer) error {
	if err := q.notCapturing(); err != nil {
		return err
	}
	return q.device.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&dst[0])), src.Addr(), uintptr(len(dst)), q.handle)
}

func (q *queue) Sync() error {
	if err := q.notCapturing(); err != nil {
		return err
	}
	return q.device.call(cuStreamSynchronize, q.handle)
}

func (q *queue) Drain() error {
	q.life.RLock()
	defer q.life.RUnlock()
	if q.closed {
		return nil
	}
	q.marking.Lock()
	err := q.mark()
	q.marking.Unlock()
	if err != nil {
		return err
	}
	return q.device.call(cuEventSynchronize, q.tail)
}

func (q *queue) Follow(other backend.Queue[device.Buffer]) error {
	leader := other.(*queue)
	capture, err := q.Capture()
	if err != nil {
		return err
	}
	leader.life.RLock()
	defer leader.life.RUnlock()
	if leader.closed {
		return nil
	}
	if capture != 0 {
		return q.followInCapture(leader, capture)
	}
	leader.marking.Lock()
	defer leader.marking.Unlock()
	if err := leader.mark(); err != nil {
		return err
	}
	return q.device.call(cuStreamWaitEvent, q.handle, leader.tail, 0)
}

// followInCapture adds an edge to the graph, if both queues are in it. It uses an event of its own,
// because a captured event would draw any other stream that waited for it into the capture.
func (q *queue) followInCapture(leader *queue, capture uint64) error {
	if theirs, _, err := leader.captureInfo(); err != nil || theirs != capture {
		return errors.Join(err, device.ErrCapturing)
	}
	edge, err := q.device.NewEvent()
	if err != nil {
		return err
	}
	if err = q.device.call(cuEventRecord, edge.handle, leader.handle); err == nil {
		err = q.device.call(cuStreamWaitEvent, q.handle, edge.handle, 0)
	}
	return errors.Join(err, edge.Close())
}

// mark moves tail past all the queue's work. The caller holds life and marking.
func (q *queue) mark() error {
	if q.frozen {
		return nil
	}
	if err := q.notCapturing(); err != nil {
		return err
	}
	if err := q.device.call(cuEventRecord, q.tail, q.handle); err != nil {
		return err
	}
	// The handle's owner may have begun a capture just before the record, which then marks nothing.
	return q.notCapturing()
}

func (q *queue) Close() (err error) {
	q.life.Lock()
	defer q.life.Unlock()
	if q.closed = true; q.tail != 0 {
		err = q.device.call(cuEventDestroy, q.tail)
	}
	if !q.borrowed {
		err = errors.Join(err, q.device.call(cuStreamDestroy, q.handle))
	}
	return err
}
