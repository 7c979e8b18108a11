package cuda

import (
	"cmp"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
)

func (q *queue) Capture() (uint64, error) {
	q.life.RLock()
	defer q.life.RUnlock()
	if q.closed {
		return 0, nil
	}
	id, _, err := q.captureInfo()
	return id, err
}

// captureInfo returns the capture in progress and its graph, or zeros.
func (q *queue) captureInfo() (id uint64, graph uintptr, err error) {
	var info struct {
		status int32
		id     uint64
		graph  uintptr
	}
	err = q.device.call(cuStreamGetCaptureInfo, q.handle,
		uintptr(unsafe.Pointer(&info.status)), uintptr(unsafe.Pointer(&info.id)), uintptr(unsafe.Pointer(&info.graph)), 0, 0)
	if err != nil || info.status == captureStatusNone {
		return 0, 0, err
	}
	const invalidated = ^uint64(0) // such a capture has no number, but has not ended either
	return cmp.Or(info.id, invalidated), info.graph, nil
}

func (q *queue) notCapturing() error {
	id, _, err := q.captureInfo()
	if id != 0 {
		return device.ErrCapturing
	}
	return err
}

// afterGraphs holds the functions that wait for a graph's end, by the number that the driver is given.
var afterGraphs struct {
	sync.Map
	last atomic.Uintptr
}

// graphEnded is called on a thread of the driver's, which must not block or call the driver.
var graphEnded = sync.OnceValue(func() uintptr {
	return dl.Callback(func(number uintptr) {
		if f, found := afterGraphs.LoadAndDelete(number); found {
			go f.(func())()
		}
	})
})

// AfterGraph uses a user object, which the graph and everything instantiated from it keep alive.
func (q *queue) AfterGraph(f func()) error {
	_, graph, err := q.captureInfo()
	if err != nil {
		return err
	}
	var object uintptr
	number := afterGraphs.last.Add(1)
	if err := q.device.call(cuUserObjectCreate, uintptr(unsafe.Pointer(&object)), number, graphEnded(), 1, userObjectNoSync); err != nil {
		return err
	}
	if err = q.device.call(cuGraphRetainUserObject, graph, object, 1, 0); err == nil {
		afterGraphs.Store(number, f)
	}
	_ = q.device.call(cuUserObjectRelease, object, 1) // if this fails, f is only never called
	return err
}
