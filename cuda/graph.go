package cuda

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
)

// Graph is captured work, ready to be launched again and again. It is safe for concurrent use.
type Graph struct {
	device *Device
	access device.Access

	mu   sync.RWMutex
	exec uintptr // zero once closed
}

// Capture returns a graph of what enqueue puts on a stream, none of which runs now.
func (d *Device) Capture(stream *device.Stream, enqueue func() error) (*Graph, error) {
	q, err := d.queueOf(stream)
	if err != nil {
		return nil, err
	}
	var graph uintptr
	defer func() {
		if graph != 0 {
			_ = d.call(cuGraphDestroy, graph) // the instance has its own copy
		}
	}()
	g := &Graph{device: d}
	g.access, err = d.runtime.Watch(stream, func() (err error) {
		if err := q.beginCapture(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, q.endCapture(&graph)) }()
		return enqueue()
	})
	if err == nil {
		err = d.create(cuGraphInstantiate, uintptr(unsafe.Pointer(&g.exec)), graph, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("capturing a graph: %w", err)
	}
	d.graphs.Store(g, nil)
	return g, nil
}

// beginCapture first marks the queue, so that others can still wait for its earlier work.
// The capture is relaxed, because a goroutine may end it on another thread.
func (q *queue) beginCapture() error {
	q.marking.Lock()
	defer q.marking.Unlock()
	err := q.mark()
	if err == nil {
		err = q.device.call(cuStreamBeginCapture, q.handle, captureModeRelaxed)
	}
	q.frozen = err == nil
	return err
}

func (q *queue) endCapture(graph *uintptr) error {
	q.marking.Lock()
	defer q.marking.Unlock()
	q.frozen = false
	return q.device.call(cuStreamEndCapture, q.handle, uintptr(unsafe.Pointer(graph)))
}

// Launch enqueues the graph on any stream of its GPU. The buffers that it uses are checked and ordered
// as its work's would be, so the stream must own those that it writes.
func (g *Graph) Launch(stream *device.Stream) error {
	q, err := g.device.queueOf(stream)
	if err != nil {
		return err
	}
	return stream.Enqueue(g.access, func() error {
		if err := q.notCapturing(); err != nil {
			return fmt.Errorf("launching a graph: %w", err)
		}
		g.mu.RLock()
		defer g.mu.RUnlock()
		if g.exec == 0 {
			return fmt.Errorf("graph: %w", device.ErrClosed)
		}
		return g.device.call(cuGraphLaunch, g.exec, stream.Handle())
	})
}

// Close releases the graph, and its workspace once its launches have run. Closing again,
// or after its device, does nothing.
func (g *Graph) Close() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.exec != 0 {
		err, g.exec = g.device.call(cuGraphExecDestroy, g.exec), 0
		g.device.graphs.Delete(g)
	}
	return err
}
