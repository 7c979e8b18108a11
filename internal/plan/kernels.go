package plan

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/candidates"
	"github.com/gemmtune/gemmtune/device"
)

// kernels are all the ways in which one plan can run.
type kernels struct {
	// routes are tried in order: the plan's entrant, its alternatives, under batch invariance the reference, and
	// then a kernel that copies every operand to aligned memory.
	routes []*route
	// captured, if not nil, replaces the first route on a stream that is being captured.
	captured *route
	// fallback takes the operands that no route can. It is zero if it would break batch invariance.
	fallback candidates.Kernel
	// epilogueOnly runs when alpha is zero, because A and B must not be read then.
	epilogueOnly candidates.Kernel
	// copyResidual sets C to the residual, for a kernel that cannot read one.
	copyResidual *route
}

func (k *kernels) release() error {
	err := errors.Join(k.fallback.Release(), k.epilogueOnly.Release(), k.copyResidual.release())
	for _, r := range k.routes {
		err = errors.Join(err, r.release())
	}
	if k.captured != nil {
		err = errors.Join(err, k.captured.release())
	}
	return err
}

// route is a kernel that is built when it is first needed.
type route struct {
	build  func() (candidates.Kernel, error)
	kernel atomic.Pointer[candidates.Kernel]
	// onlyAsCompared says that only a race has shown the kernel to keep the bits of batch invariance. So it may run
	// only as it did there: with an alpha of 1, a beta of 0 and fully aligned operands.
	onlyAsCompared bool

	building sync.Mutex
	buildErr error
}

// load returns the route's kernel. It remembers a failure to build, unless the cause is transient.
func (r *route) load() (*candidates.Kernel, error) {
	if kernel := r.kernel.Load(); kernel != nil {
		return kernel, nil
	}
	r.building.Lock()
	defer r.building.Unlock()
	if kernel := r.kernel.Load(); kernel != nil || r.buildErr != nil {
		return kernel, r.buildErr
	}

	kernel, err := r.build()
	if err != nil {
		if !IsTransient(err) {
			r.buildErr = err
		}
		return nil, err
	}
	r.kernel.Store(&kernel)
	return &kernel, nil
}

// takes reports whether the route may run on some operands.
func (r *route) takes(o *device.Operands) bool {
	return !r.onlyAsCompared || o.Alpha() == 1 && o.Beta() == 0 && o.Alignment() == device.Alignment
}

func (r *route) release() error {
	if kernel := r.kernel.Load(); kernel != nil {
		return kernel.Release()
	}
	return nil
}

// IsTransient reports whether a kernel failed to build only because memory is short or a stream is being captured.
func IsTransient(buildErr error) bool {
	return errors.Is(buildErr, device.ErrOutOfMemory) || errors.Is(buildErr, device.ErrCapturing)
}
