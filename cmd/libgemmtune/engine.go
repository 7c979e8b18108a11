package main

/*
#include <stdlib.h>
#include "gemmtune.h"

// Go cannot spell const, but the exported functions' signatures must agree with the header's.
typedef const char const_char;
typedef const gemmtune_options const_options;
*/
import "C"

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
)

// engine is the value behind an engine handle.
type engine struct {
	*autotune.Engine
	warnings *C.char // in C memory, which close frees
}

//export gemmtune_open
func gemmtune_open(options *C.const_options, out *C.gemmtune_handle) C.gemmtune_status {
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
		e := &engine{Engine: opened, warnings: C.CString(warningsOf(opened))}
		return &entry{value: e, close: e.close}, nil
	})
}

// optionsOf converts C options, which may be null, to the engine's options.
func optionsOf(c *C.const_options) (o autotune.Options, err error) {
	if c == nil {
		return o, nil
	}
	if !understandsOptions(c) {
		return o, fmt.Errorf("%w: the options' size is %d, and this version knows %d bytes of them",
			errInvalid, c.size, C.sizeof_gemmtune_options)
	}

	o = autotune.Options{
		Device:   C.GoString(c.device),
		DB:       C.GoString(c.db),
		OnMiss:   autotune.Policy(C.GoString(c.on_miss)),
		NoBorrow: c.no_borrow != 0,
	}
	effort := cmp.Or(C.GoString(c.effort), o.Effort.String())
	o.Effort, err = autotune.ParseEffort(effort)
	return o, err
}

// understandsOptions reports whether c has every field that this version knows, and sets no other field. A program
// that was built with a later header passes a longer struct, whose extra fields are harmless if they are all zero.
func understandsOptions(c *C.const_options) bool {
	const knownBytes = C.sizeof_gemmtune_options
	const maxBytes = 4096
	if c.size < knownBytes || c.size > maxBytes {
		return false
	}
	extra := C.GoBytes(unsafe.Pointer(c), C.int(c.size))[knownBytes:]
	return len(bytes.Trim(extra, "\x00")) == 0
}

// warningsOf returns a line of text for each family or database that the engine could not load.
func warningsOf(e *autotune.Engine) string {
	var lines []string
	for family, cause := range e.Features().Missing {
		lines = append(lines, fmt.Sprintf("going on without %s: %v\n", family, cause))
	}
	slices.Sort(lines)

	if err := e.DatabaseError(); err != nil {
		lines = append(lines, fmt.Sprintf("going on without a database: %v\n", err))
	}
	return strings.Join(lines, "")
}

func (e *engine) close() error {
	err := e.Close()
	// ErrCapturing means that the engine is still open, so its warnings must stay valid.
	if !errors.Is(err, device.ErrCapturing) {
		C.free(unsafe.Pointer(e.warnings))
	}
	return err
}

//export gemmtune_warnings
func gemmtune_warnings(handle C.gemmtune_handle, out **C.const_char) C.gemmtune_status {
	return statusOf(func() error {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil {
			return err
		}
		if out == nil {
			return errNull
		}
		*out = e.warnings
		return nil
	})
}
