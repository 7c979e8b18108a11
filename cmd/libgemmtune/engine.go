package main

/*
#include <stdlib.h>
#include "gemmtune.h"

// Go cannot spell const, but api.c passes the header's arguments to the exported functions.
typedef const char const_char;
typedef const gemmtune_options const_options;
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
)

// engine is the value behind an engine handle.
type engine struct {
	*autotune.Engine

	mu sync.Mutex
	// warnings holds a copy in C memory of each text that gemmtune_warnings has returned, until close frees it.
	// It is nil after that.
	warnings map[string]*C.char
}

//export gemmtune_go_open
func gemmtune_go_open(options *C.const_options, out *C.gemmtune_handle) C.gemmtune_status {
	return createHandle(out, func() (*entry, error) {
		goOptions, optionsErr := optionsOf(options)
		environmentErr := syncEnvironment()
		if err := cmp.Or(optionsErr, environmentErr); err != nil {
			return nil, err
		}

		opened, err := autotune.Open(goOptions)
		if err != nil {
			return nil, err
		}
		e := &engine{Engine: opened, warnings: map[string]*C.char{}}
		return &entry{value: e, close: e.close}, nil
	})
}

// firstOptionsBytes is the size that gemmtune_options had before it first grew.
const firstOptionsBytes = unsafe.Offsetof(C.gemmtune_options{}.batch_invariant)

// optionsOf converts C options, which may be null, to the engine's options.
func optionsOf(given *C.const_options) (o autotune.Options, err error) {
	if given == nil {
		return o, nil
	}
	c, err := readSized("options", given, firstOptionsBytes)
	if err != nil {
		return o, err
	}

	o = autotune.Options{
		Device:         C.GoString(c.device),
		DB:             C.GoString(c.db),
		OnMiss:         autotune.Policy(C.GoString(c.on_miss)),
		NoBorrow:       c.no_borrow != 0,
		BatchInvariant: c.batch_invariant != 0,
	}
	effort := cmp.Or(C.GoString(c.effort), o.Effort.String())
	o.Effort, err = autotune.ParseEffort(effort)
	return o, err
}

// warningsOf returns a line of text for each family or database that the engine could not load, and one for any stale
// decisions.
func warningsOf(e *autotune.Engine) string {
	features := e.Features()
	var lines []string
	for family, cause := range features.Missing {
		lines = append(lines, fmt.Sprintf("going on without %s: %v\n", family, cause))
	}
	slices.Sort(lines)

	if err := e.DatabaseError(); err != nil {
		lines = append(lines, fmt.Sprintf("going on without a database: %v\n", err))
	}
	if features.Stale.Shapes > 0 {
		lines = append(lines, fmt.Sprintf("going on with %v\n", features.Stale))
	}
	return strings.Join(lines, "")
}

// currentWarnings returns the engine's warnings in C memory, which stays valid until the engine is closed.
func (e *engine) currentWarnings() (*C.char, error) {
	text := warningsOf(e.Engine)

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.warnings == nil {
		return nil, fmt.Errorf("engine: %w", device.ErrClosed)
	}
	if e.warnings[text] == nil {
		e.warnings[text] = C.CString(text)
	}
	return e.warnings[text], nil
}

func (e *engine) close() error {
	err := e.Close()
	if errors.Is(err, device.ErrCapturing) {
		return err // the engine is still open, so its warnings must stay valid
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	for _, text := range e.warnings {
		C.free(unsafe.Pointer(text))
	}
	e.warnings = nil
	return err
}

//export gemmtune_go_warnings
func gemmtune_go_warnings(handle C.gemmtune_handle, out **C.const_char) C.gemmtune_status {
	return statusOf(func() error {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil {
			return err
		}
		if out == nil {
			return errNull
		}
		*out, err = e.currentWarnings()
		return err
	})
}

//export gemmtune_go_preload
func gemmtune_go_preload(handle C.gemmtune_handle) C.gemmtune_status {
	return statusOf(func() error {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil {
			return err
		}
		return e.Preload()
	})
}

//export gemmtune_go_drain
func gemmtune_go_drain(handle C.gemmtune_handle, timeoutMillis C.int64_t) C.gemmtune_status {
	return statusOf(func() error {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil {
			return err
		}

		// A timeout that is too long for a time.Duration is as good as none.
		const maxMillis = C.int64_t(math.MaxInt64 / time.Millisecond)
		if timeoutMillis < 0 || timeoutMillis > maxMillis {
			return e.Drain(context.Background())
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Duration(timeoutMillis)*time.Millisecond)
		defer cancel()
		return e.Drain(ctx)
	})
}
