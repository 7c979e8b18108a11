package cuda

import (
	"time"
	"unsafe"
)

// Event marks a point in a stream, and the GPU's time on reaching it.
type Event struct {
	device *Device
	handle uintptr
}

// NewEvent returns an event that has not been recorded.
func (d *Device) NewEvent() (*Event, error) {
	e := &Event{device: d}
	if err := d.call(cuEventCreate, uintptr(unsafe.Pointer(&e.handle)), 0); err != nil {
		return nil, err
	}
	return e, nil
}

// Record moves the event to the end of what is now on the stream.
func (e *Event) Record(s *Stream) error { return s.call(cuEventRecord, e.handle, s.handle) }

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
