package cuda

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/backend"
)

// queue wraps a CUstream. It implements [backend.Queue], which documents its exported methods.
type queue struct {
	device   *Device
	handle   uintptr
	borrowed bool // the caller created the CUstream, and will destroy it

	// closeMu keeps Close from destroying the handles while they are in use. A call through this queue's own
	// device.Stream already holds off Close. Any other caller, such as the allocator, takes a read lock.
	closeMu sync.RWMutex
	closed  bool

	// tailMu is held to record tail, and guards tailFixed.
	tailMu sync.Mutex
	// tail is the event through which other streams and the allocator wait for this queue. It is created in
	// advance, so that waiting works on a full device.
	tail uintptr
	// tailFixed is set during [Device.Capture]. The tail event then stays where the capture began.
	tailFixed bool

	// captureMu is locked while [Device.Capture] begins or ends a capture. See captureInfo.
	captureMu sync.RWMutex

	mark mark
}

// NewStream returns a new non-blocking stream, which does not synchronize with the default stream.
func (d *Device) NewStream() (*device.Stream, error) {
	q := &queue{device: d}
	if err := d.callWithReclaim(cuStreamCreate, uintptr(unsafe.Pointer(&q.handle)), streamNonBlocking); err != nil {
		return nil, err
	}
	return q.newStream()
}

// BorrowStream wraps an existing CUstream or cudaStream_t. The handle zero means the default stream.
// It returns [device.ErrInvalidOperand] for the per-thread default stream, and for a stream that is not in the
// GPU's primary context, such as one in a green context.
//
// Keep and reuse the returned stream, because it holds a workspace. Close it before you destroy the handle;
// closing it does not destroy the handle.
func (d *Device) BorrowStream(handle uintptr) (*device.Stream, error) {
	if err := d.checkBorrowable(handle); err != nil {
		return nil, err
	}
	q := &queue{device: d, handle: handle, borrowed: true}
	return q.newStream()
}

// newStream creates the tail event, and returns a stream that owns q. On failure it closes q.
func (q *queue) newStream() (*device.Stream, error) {
	if err := q.device.callWithReclaim(cuEventCreate, uintptr(unsafe.Pointer(&q.tail)), eventDisableTiming); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q.device.runtime.NewStream(q)
}

// queueOf returns the queue that s wraps, or an error if s is not a stream on this GPU.
func (d *Device) queueOf(s *device.Stream) (*queue, error) {
	if s.Device() == nil || s.Device().Info().Address != d.info.Address {
		return nil, fmt.Errorf("%w: the stream is not on %s", device.ErrInvalidOperand, d.info.Address)
	}
	return d.runtime.Queue(s).(*queue), nil
}

// enqueue checks that s is on this GPU, and calls [device.Stream.Enqueue] without declaring any buffers.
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

// Upload can pass Go memory to an asynchronous copy, because Go memory is pageable, and the driver has finished
// with pageable memory when the call returns. A captured copy would access the memory later, so Upload refuses
// during a capture.
func (q *queue) Upload(dst device.Buffer, src []byte) error {
	if err := q.checkNotCapturing(); err != nil {
		return err
	}
	return q.device.call(cuMemcpyHtoDAsync, dst.Addr(), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), q.handle)
}

// Download refuses during a capture, for the same reason as Upload.
func (q *queue) Download(dst []byte, src device.Buffer) error {
	if err := q.checkNotCapturing(); err != nil {
		return err
	}
	return q.device.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&dst[0])), src.Addr(), uintptr(len(dst)), q.handle)
}

func (q *queue) Sync() error {
	if err := q.checkNotCapturing(); err != nil {
		return err
	}
	return q.device.call(cuStreamSynchronize, q.handle)
}

func (q *queue) Drain() error {
	q.closeMu.RLock()
	defer q.closeMu.RUnlock()
	if q.closed {
		return nil
	}

	q.tailMu.Lock()
	err := q.recordTail()
	q.tailMu.Unlock()
	if err != nil {
		return err
	}
	return q.device.call(cuEventSynchronize, q.tail)
}

func (q *queue) WaitFor(other backend.Queue[device.Buffer]) error {
	leader := other.(*queue)
	captureID, err := q.CaptureID()
	if err != nil {
		return err
	}

	leader.closeMu.RLock()
	defer leader.closeMu.RUnlock()
	if leader.closed {
		return nil
	}
	if captureID != 0 {
		return q.followInCapture(leader, captureID)
	}

	leader.tailMu.Lock()
	defer leader.tailMu.Unlock()
	if err := leader.recordTail(); err != nil {
		return err
	}
	return q.device.call(cuStreamWaitEvent, q.handle, leader.tail, 0)
}

// followInCapture makes q depend on leader within the graph being captured. Both queues must be part of the
// same capture. It uses a temporary event in place of leader.tail, because any stream that later waited for a
// captured event would be drawn into the capture.
func (q *queue) followInCapture(leader *queue, captureID uint64) error {
	if leaderID, _, err := leader.captureInfo(); err != nil || leaderID != captureID {
		return errors.Join(err, device.ErrCapturing)
	}

	edge, err := q.device.NewEvent()
	if err != nil {
		return err
	}
	err = q.device.call(cuEventRecord, edge.handle, leader.handle)
	if err == nil {
		err = q.device.call(cuStreamWaitEvent, q.handle, edge.handle, 0)
	}
	return errors.Join(err, edge.Close())
}

// recordTail records the tail event after all the work already on the queue. The caller must hold tailMu, and
// must keep the queue from being closed.
func (q *queue) recordTail() error {
	if q.tailFixed {
		return nil
	}
	if err := q.checkNotCapturing(); err != nil {
		return err
	}
	if err := q.device.call(cuEventRecord, q.tail, q.handle); err != nil {
		return err
	}
	// The owner of a borrowed stream may have begun a capture just before cuEventRecord. The event was then
	// captured, and does not mark the stream's real work.
	return q.checkNotCapturing()
}

func (q *queue) Close() (err error) {
	q.closeMu.Lock()
	defer q.closeMu.Unlock()
	q.closed = true
	err = q.mark.close(q.device)
	if q.tail != 0 {
		err = errors.Join(err, q.device.call(cuEventDestroy, q.tail))
	}
	if !q.borrowed {
		err = errors.Join(err, q.device.call(cuStreamDestroy, q.handle))
	}
	return err
}
