//go:build cgo

package main

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gemmtune/gemmtune/device"
)

// entry is the object that a handle refers to.
type entry struct {
	value  any    // an *engine, a stream or a *plan
	engine uint64 // the handle of the engine that owns the value, or zero if the value is an engine
	close  func() error
}

// The library keeps its own table of handles, because an invalid cgo.Handle causes a panic instead of an error.
var (
	handles    sync.Map // maps uint64 to *entry
	lastHandle atomic.Uint64
)

// register returns a new handle for e. It fails if the engine that owns e has been closed.
func register(e *entry) (uint64, error) {
	handle := lastHandle.Add(1)
	handles.Store(handle, e)

	// If the engine was closed concurrently, closeHandle may not have seen the new handle.
	if _, engineOpen := handles.Load(e.engine); e.engine != 0 && !engineOpen {
		_ = closeHandle(handle)
		return 0, fmt.Errorf("engine: %w", device.ErrClosed)
	}
	return handle, nil
}

// lookUp returns the value behind a handle, or an error unless the handle is open and its value has type T.
// The error message refers to that type as kind.
func lookUp[T any](handle uint64, kind string) (value T, err error) {
	if e, open := handles.Load(handle); open {
		if value, fits := e.(*entry).value.(T); fits {
			return value, nil
		}
	}
	return value, fmt.Errorf("%w: the handle %d is no open %s", errInvalid, handle, kind)
}

// closeHandle closes a handle. Closing an engine also closes the handles of its streams and plans.
func closeHandle(handle uint64) error {
	found, open := handles.LoadAndDelete(handle)
	if !open {
		return fmt.Errorf("%w: the handle %d is not open", errInvalid, handle)
	}
	e := found.(*entry)

	err := e.close()
	if errors.Is(err, device.ErrCapturing) {
		handles.Store(handle, e) // nothing was closed, so the handle stays valid
		return err
	}

	if isEngine := e.engine == 0; isEngine {
		for other, otherEntry := range handles.Range {
			if otherEntry.(*entry).engine == handle {
				_ = closeHandle(other.(uint64)) // closing the engine has already reported their errors
			}
		}
	}
	return err
}
