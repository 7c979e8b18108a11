package preload

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dryrun"
)

// streams runs plans on the program's streams, which are known only by their handles.
type streams interface {
	// run is [autotune.Plan.TryRun].
	run(handle uintptr, plan *autotune.Plan, o device.Operands) error
	// wait waits for the work on a stream.
	wait(handle uintptr) error
}

// hostStream stands for every stream of a program that runs on the host device.
type hostStream struct{ *device.Stream }

func (h hostStream) run(_ uintptr, plan *autotune.Plan, o device.Operands) error {
	return plan.TryRun(h.Stream, o)
}

func (h hostStream) wait(uintptr) error { return nil }

const (
	// maxStreams bounds what is kept for a program that makes new streams all the time. The driver reuses the handles
	// of destroyed streams, so few programs come near it.
	maxStreams = 1024
	// allocationPause is how long a stream waits before it asks again for a size that it failed to get. A failed
	// allocation waits for the GPU, so on a full GPU every call would otherwise stall.
	allocationPause = 10 * time.Second
)

var (
	errTooManyStreams = fmt.Errorf("the program has used over %d streams", maxStreams)
	errForeignStream  = errors.New("the stream is in a green context, or in another that is not the primary one")
)

// gpuStreams holds what is kept for each of the program's streams on one GPU.
//
// Nothing tells it when a stream is destroyed. So it uses a handle only during a call that the program makes with it.
type gpuStreams struct {
	gpu *cuda.Device
	// invariant says that the plans are batch-invariant.
	invariant bool

	mu       sync.Mutex
	byHandle map[uintptr]*programStream

	dryMu sync.Mutex
	dry   *device.Stream // for dry runs
}

// programStream is what is kept for one handle. If the program destroys the stream, and the driver gives its handle to
// a new one, the new stream inherits all of this.
type programStream struct {
	*device.Stream

	// mu is held for the whole of a launch that uses the workspace.
	mu sync.Mutex
	// workspace is for eager launches. It belongs to owner, a stream of ours, which the allocator can always wait for.
	workspace device.Buffer
	owner     *device.Stream
	// lastUse follows the latest work on the workspace, which may be that of a destroyed stream with the same handle.
	lastUse *cuda.Event
	// failedBytes and failedAt describe the latest allocation that failed.
	failedBytes int
	failedAt    time.Time
}

func (g *gpuStreams) borrow(handle uintptr) (*programStream, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s := g.byHandle[handle]; s != nil {
		return s, nil
	}
	if len(g.byHandle) == maxStreams {
		return nil, errTooManyStreams
	}
	stream, err := g.gpu.BorrowStream(handle)
	if errors.Is(err, device.ErrInvalidOperand) {
		return nil, errForeignStream
	}
	if err != nil {
		return nil, err
	}
	g.byHandle[handle] = &programStream{Stream: stream}
	return g.byHandle[handle], nil
}

func (g *gpuStreams) wait(handle uintptr) error {
	s, err := g.borrow(handle)
	if err != nil {
		return err
	}
	return s.Sync()
}

func (g *gpuStreams) run(handle uintptr, plan *autotune.Plan, o device.Operands) error {
	s, err := g.borrow(handle)
	if err != nil {
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	}
	switch {
	case plan.Workspace() == 0 && !g.invariant || s.Capturing():
		return plan.TryRun(s.Stream, o) // a graph gets a workspace of its own, which is freed with it
	case g.invariant:
		return s.runInvariant(g.gpu, plan, o)
	}
	return s.runWithWorkspace(g.gpu, plan, o)
}

// runWithWorkspace runs a plan eagerly, with the workspace that is kept for the stream.
func (s *programStream) runWithWorkspace(gpu *cuda.Device, plan *autotune.Plan, o device.Operands) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.acquireWorkspace(gpu, plan.Workspace()); err != nil {
		s.Forget(err)
		return fmt.Errorf("%w: %w", candidates.ErrRefused, err)
	}
	// As borrowed memory, the workspace is ordered by the event alone, and the allocator never learns of this stream.
	o.Workspace = device.Borrow(s.workspace.Addr(), s.workspace.Len())
	err := plan.TryRun(s.Stream, o)
	return errors.Join(err, s.lastUse.Record(s.Stream))
}

// dryRun returns the launches with which a plan would serve an eager call.
func (g *gpuStreams) dryRun(plan *autotune.Plan, o device.Operands) (_ []dryrun.Launch, err error) {
	g.dryMu.Lock()
	defer g.dryMu.Unlock()
	if g.dry == nil {
		if g.dry, err = g.gpu.NewStream(); err != nil {
			return nil, err
		}
	}
	return dryrun.Record(g.dry, func() error { return plan.TryRun(g.dry, o) })
}

// acquireWorkspace makes the workspace large enough, and orders the stream after its latest use.
func (s *programStream) acquireWorkspace(gpu *cuda.Device, bytes int) error {
	if s.workspace.Len() < bytes {
		if bytes >= s.failedBytes && time.Since(s.failedAt) < allocationPause {
			return device.ErrOutOfMemory
		}
		if err := s.replaceWorkspace(gpu, bytes); err != nil {
			s.failedBytes, s.failedAt = bytes, time.Now()
			return err
		}
	}
	return s.lastUse.Await(s.Stream)
}

// openOwner makes the owner and the event, unless they exist.
func (s *programStream) openOwner(gpu *cuda.Device) (err error) {
	if s.owner == nil {
		s.owner, err = gpu.NewStream()
	}
	if err == nil && s.lastUse == nil {
		s.lastUse, err = gpu.NewEvent()
	}
	return err
}

// replaceWorkspace frees the workspace, behind the work that uses it, and allocates another.
func (s *programStream) replaceWorkspace(gpu *cuda.Device, bytes int) error {
	err := s.openOwner(gpu)
	if err == nil {
		err = s.lastUse.Await(s.owner)
	}
	if err == nil {
		err = s.owner.Free(s.workspace)
	}
	if err != nil {
		return err
	}

	s.workspace, err = s.owner.Alloc(bytes)
	if err != nil {
		return err
	}
	// The program may need the old memory. Returning it to the driver waits for the GPU, so the call must not do that.
	go func() { _ = s.owner.Trim() }() // a failure only leaves the memory cached
	return s.lastUse.Record(s.owner)
}
