package kernels

import (
	"sync"

	"github.com/gemmtune/gemmtune/cuda"
)

// LazyFatbin is a fatbin of the pack that is loaded when it is first needed, so that a program which never uses its
// kernels pays nothing for them. It is safe for concurrent use.
type LazyFatbin struct {
	gpu  *cuda.Device
	name string

	mu     sync.Mutex
	module *cuda.Module
}

// NewLazyFatbin returns a fatbin that is not loaded yet.
func NewLazyFatbin(gpu *cuda.Device, name string) *LazyFatbin {
	return &LazyFatbin{gpu: gpu, name: name}
}

// Module returns the loaded fatbin. It does not remember a failure, whose cause may be a passing shortage of memory.
func (f *LazyFatbin) Module() (module *cuda.Module, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.module == nil {
		f.module, err = LoadFatbin(f.gpu, f.name)
	}
	return f.module, err
}

// Close unloads the fatbin, if it was loaded. Call Close only once.
func (f *LazyFatbin) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.module == nil {
		return nil
	}
	return f.module.Close()
}
