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
	// routes are tried in order: the plan's entrant, its alternatives, and then a kernel that copies every
	// operand to aligned memory.
	routes []*route
	// fallback takes the operands that no route can.
	fallback candidates.Kernel
	// epilogueOnly runs when alpha is zero, because A and B must not be read then.
	epilogueOnly candidates.Kernel
}

func (k *kernels) addRoute(build func() (candidates.Kernel, error)) {
	k.routes = append(k.routes, &route{build: build})
}

func (k *kernels) release() error {
	err := errors.Join(k.fallback.Release(), k.epilogueOnly.Release())
	for _, r := range k.routes {
		if kernel := r.kernel.Load(); kernel != nil {
			err = errors.Join(err, kernel.Release())
		}
	}
	return err
}

// route is a kernel that is built when it is first needed.
type route struct {
	build  func() (candidates.Kernel, error)
	kernel atomic.Pointer[candidates.Kernel]

	building sync.Mutex
	buildErr error
}

// load returns the route's kernel. It remembers a failure to build, unless the cause was a shortage of memory.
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
		if !errors.Is(err, device.ErrOutOfMemory) {
			r.buildErr = err
		}
		return nil, err
	}
	r.kernel.Store(&kernel)
	return &kernel, nil
}
