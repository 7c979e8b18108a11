// Package cublaslt finds, loads and calls cuBLASLt 12 or 13.
package cublaslt

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/internal/dl"
)

// majors are the versions that this binding knows, the preferred one first.
var majors = []int{13, 12}

// Handle is cuBLASLt, started on one GPU. It is safe for concurrent use.
type Handle struct {
	*api
	device  *cuda.Device
	handle  uintptr
	path    string
	version int
}

// Open starts cuBLASLt on a GPU. The place is the library's file or folder. If it is empty, Open
// tries the loader's path and then the usual toolkit, conda and pip folders.
func Open(dev *cuda.Device, place string) (*Handle, error) {
	driver, _, err := cuda.DriverVersion()
	if err != nil {
		return nil, err
	}
	paths := search(place, runtime.GOOS, os.Getenv)
	if len(paths) == 0 {
		return nil, fmt.Errorf("%w: the folder %s holds no cuBLASLt 12 or 13", ErrNotFound, place)
	}
	var failures []error
	for _, path := range paths {
		h, err := open(dev, path, driver)
		if err == nil {
			return h, nil
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("%w: %w", ErrNotFound, errors.Join(failures...))
}

func open(dev *cuda.Device, path string, driver int) (*Handle, error) {
	lib, err := dl.Open(path)
	if err != nil {
		return nil, err
	}
	h := &Handle{api: newAPI(), device: dev, path: path}
	if err := lib.Bind(h.table...); err != nil {
		return nil, err
	}
	h.version = int(h.getVersion.Call())
	switch major := h.version / 10000; {
	case !slices.Contains(majors, major):
		return nil, fmt.Errorf("%s is version %s, not 12 or 13", path, h.Version())
	case major >= 13 && !dev.Properties().Capability.AtLeast(7, 5):
		return nil, fmt.Errorf("%s is version %s, and compute capability %v needs version 12", path, h.Version(), dev.Properties().Capability)
	case major > driver:
		return nil, fmt.Errorf("%s is version %s, and the driver supports only CUDA %d", path, h.Version(), driver)
	}
	if err := dev.Memory().Retry(func() error { return h.call(h.create, uintptr(unsafe.Pointer(&h.handle))) }); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return h, nil
}

// call makes every call in the GPU's context: even a function that only reads an attribute may turn
// to the driver. Pointers are converted as for [dl.Func.Call].
//
//go:uintptrescapes
func (h *Handle) call(f *dl.Func, args ...uintptr) error {
	return h.device.Do(func() error { return h.check(f, f.Call(args...)) })
}

// Path returns the name or path by which the library was loaded.
func (h *Handle) Path() string { return h.path }

// Version returns the loaded library's version, such as "13.1.0".
func (h *Handle) Version() string {
	return fmt.Sprintf("%d.%d.%d", h.version/10000, h.version/100%100, h.version%100)
}

// Close releases the handle. Call it once, after closing every [Matmul].
func (h *Handle) Close() error { return h.call(h.destroy, h.handle) }
