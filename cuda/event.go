package cuda

import (
	"time"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// Event marks a point in a stream, and the GPU's time on reaching it.
type Event struct {
	device *Device
	handle uintptr
}

// NewEvent returns an event that has not been recorded.
func (d *Device) NewEvent() (*Event, error) {
	e := &Event{device: d}
	if err := d.create(cuEventCreate, uintptr(unsafe.Pointer(&e.handle)), 0); err != nil {
		return nil, err
	}
	return e, nil
}

// Record moves the event to the end of what is now on the stream.
func (e *Event) Record(s *device.Stream) error {
	return e.device.enqueue(s, func() error { return e.device.call(cuEventRecord, e.handle, s.Handle()) })
}

// Await makes the stream's later work wait for the event, as it was last recorded.
func (e *Event) Await(s *device.Stream) error {
	return e.device.enqueue(s, func() error { return e.device.call(cuStreamWaitEvent, s.Handle(), e.handle, 0) })
}

// Since waits for the event, and returns the GPU's time from an earlier one.
func (e *Event) Since(start *Event) (time.Duration, error) {
	if err := e.device.call(cuEventSynchronize, e.handle); err != nil {
		return 0, err
	}
	var ms float32
	err := e.device.call(cuEventElapsedTime, uintptr(unsafe.Pointer(&ms)), start.handle, e.handle)
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

// Close releases the event. Call it once.
func (e *Event) Close() error { return e.device.call(cuEventDestroy, e.handle) }
