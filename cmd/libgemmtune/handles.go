//go:build cgo

package main

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/device"
)

// entry is what a handle stands for.
type entry struct {
	value  any
	engine uint64 // that it belongs to, or zero
	close  func() error
}

// Unlike a cgo.Handle, a bad one of these is an error and not a panic.
var (
	handles    sync.Map // of uint64 to *entry
	lastHandle atomic.Uint64
)

func register(e *entry) (uint64, error) {
	handle := lastHandle.Add(1)
	handles.Store(handle, e)
	if _, open := handles.Load(e.engine); e.engine != 0 && !open { // its Close may have missed this one
		_ = unregister(handle)
		return 0, fmt.Errorf("engine: %w", device.ErrClosed)
	}
	return handle, nil
}

// lookUp returns what a handle stands for, which the error calls kind.
func lookUp[T any](handle uint64, kind string) (value T, err error) {
	if e, open := handles.Load(handle); open {
		if value, fits := e.(*entry).value.(T); fits {
			return value, nil
		}
	}
	return value, fmt.Errorf("%w: the handle %d is no open %s", errInvalid, handle, kind)
}

// unregister closes a handle, and an engine's streams and plans with it.
func unregister(handle uint64) error {
	found, open := handles.LoadAndDelete(handle)
	if !open {
		return fmt.Errorf("%w: the handle %d is not open", errInvalid, handle)
	}
	err := found.(*entry).close()
	if errors.Is(err, device.ErrCapturing) { // which closes nothing
		handles.Store(handle, found)
	} else if found.(*entry).engine == 0 {
		for other, e := range handles.Range {
			if e.(*entry).engine == handle {
				_ = unregister(other.(uint64)) // the engine has reported for them all
			}
		}
	}
	return err
}
