package cuda

import (
	"time"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// Event is a CUDA event. It marks a point in a stream, and records the time at which the GPU reaches that point.
type Event struct {
	device *Device
	handle uintptr
}

// NewEvent returns a new event, which has not been recorded yet.
func (d *Device) NewEvent() (*Event, error) {
	e := &Event{device: d}
	if err := d.callWithReclaim(cuEventCreate, uintptr(unsafe.Pointer(&e.handle)), 0); err != nil {
		return nil, err
	}
	return e, nil
}

// Record places the event after all the work already on s, replacing any earlier recording.
func (e *Event) Record(s *device.Stream) error {
	return e.device.enqueue(s, func() error { return e.device.call(cuEventRecord, e.handle, s.Handle()) })
}

// Await makes later work on s wait for the event's latest recording. It does not block the caller.
func (e *Event) Await(s *device.Stream) error {
	return e.device.enqueue(s, func() error { return e.device.call(cuStreamWaitEvent, s.Handle(), e.handle, 0) })
}

// Since blocks until the GPU reaches e, and returns the GPU time that elapsed from start to e.
func (e *Event) Since(start *Event) (time.Duration, error) {
	if err := e.device.call(cuEventSynchronize, e.handle); err != nil {
		return 0, err
	}
	var ms float32
	err := e.device.call(cuEventElapsedTime, uintptr(unsafe.Pointer(&ms)), start.handle, e.handle)
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

// Close releases the event. Call Close only once.
func (e *Event) Close() error { return e.device.call(cuEventDestroy, e.handle) }
