package kernels

import (
	"sync"

	"github.com/gemmtune/gemmtune/cuda"
)

// LazyFatbin is a fatbin of the pack that is loaded when it is first needed. It is safe for concurrent use.
type LazyFatbin struct {
	gpu  *cuda.Device
	name string

	mu     sync.Mutex
	module *cuda.Module
}

// NewLazyFatbin returns a fatbin that has not been loaded yet.
func NewLazyFatbin(gpu *cuda.Device, name string) *LazyFatbin {
	return &LazyFatbin{gpu: gpu, name: name}
}

// Load returns the loaded module. It does not remember a failure, which may come from a passing lack of memory.
func (f *LazyFatbin) Load() (_ *cuda.Module, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.module == nil {
		f.module, err = LoadFatbin(f.gpu, f.name)
	}
	return f.module, err
}

// Close unloads the module, if it has been loaded. Call Close only once.
func (f *LazyFatbin) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.module == nil {
		return nil
	}
	return f.module.Close()
}
