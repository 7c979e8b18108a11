// Command libgemmtune is the C library that gemmtune.h describes. It converts arguments and results,
// and decides nothing.
package main

/*
#include <stdlib.h>
#include "gemmtune.h"

// Go has no const, and its declarations must agree with the header's.
typedef const char const_char;
typedef const gemmtune_options const_options;
typedef const gemmtune_operands const_operands;
*/
import "C"

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

func main() {}

//export gemmtune_version
func gemmtune_version() C.int { return C.GEMMTUNE_VERSION }

// create gives the caller a handle to what is made, or zero.
func create(out *C.gemmtune_handle, build func() (*entry, error)) C.gemmtune_status {
	return guard(func() error {
		if out == nil {
			return errNull
		}
		*out = 0
		e, err := build()
		if err != nil {
			return err
		}
		handle, err := register(e)
		*out = C.gemmtune_handle(handle)
		return err
	})
}

//export gemmtune_open
func gemmtune_open(options *C.const_options, out *C.gemmtune_handle) C.gemmtune_status {
	return create(out, func() (*entry, error) {
		o, err := optionsOf(options)
		if err = cmp.Or(err, adoptEnvironment()); err != nil {
			return nil, err
		}
		opened, err := autotune.Open(o)
		if err != nil {
			return nil, err
		}
		e := &engine{opened, C.CString(warningsOf(opened))}
		return &entry{value: e, close: e.close}, nil
	})
}

// engine is an engine with its warnings, which are C's.
type engine struct {
	*autotune.Engine
	warnings *C.char
}

func warningsOf(e *autotune.Engine) string {
	var lines []string
	for family, why := range e.Features().Missing {
		lines = append(lines, fmt.Sprintf("going on without %s: %v\n", family, why))
	}
	if slices.Sort(lines); e.DatabaseError() != nil {
		lines = append(lines, fmt.Sprintf("going on without a database: %v\n", e.DatabaseError()))
	}
	return strings.Join(lines, "")
}

func (e *engine) close() error {
	err := e.Close()
	if !errors.Is(err, device.ErrCapturing) { // which closes nothing
		C.free(unsafe.Pointer(e.warnings))
	}
	return err
}

//export gemmtune_warnings
func gemmtune_warnings(handle C.gemmtune_handle, out **C.const_char) C.gemmtune_status {
	return guard(func() error {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil || out == nil {
			return cmp.Or(err, errNull)
		}
		*out = e.warnings
		return nil
	})
}

func optionsOf(c *C.const_options) (o autotune.Options, err error) {
	if c == nil {
		return o, nil
	}
	// A later header has more fields, which are harmless while they are zero.
	const known, most = C.sizeof_gemmtune_options, 4096
	if c.size < known || c.size > most || len(bytes.Trim(C.GoBytes(unsafe.Pointer(c), C.int(c.size))[known:], "\x00")) > 0 {
		return o, fmt.Errorf("%w: the options' size is %d, and this version knows %d bytes of them", errInvalid, c.size, known)
	}
	o = autotune.Options{Device: C.GoString(c.device), DB: C.GoString(c.db), OnMiss: autotune.Policy(C.GoString(c.on_miss)), NoBorrow: c.no_borrow != 0}
	o.Effort, err = autotune.ParseEffort(cmp.Or(C.GoString(c.effort), o.Effort.String()))
	return o, err
}

// stream is one of an engine's, and knows which kind of memory that uses.
type stream struct {
	*device.Stream
	onHost bool
}

//export gemmtune_borrow_stream
func gemmtune_borrow_stream(handle C.gemmtune_handle, address C.uintptr_t, out *C.gemmtune_handle) C.gemmtune_status {
	return create(out, func() (*entry, error) {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil {
			return nil, err
		}
		var s stream
		if gpu, isGPU := e.Device().(*cuda.Device); isGPU {
			s.Stream, err = gpu.BorrowStream(uintptr(address))
		} else if s.onHost = true; address == 0 {
			s.Stream, err = e.Device().NewStream()
		} else {
			err = fmt.Errorf("%w: the host has no CUDA streams", errInvalid)
		}
		return &entry{s, uint64(handle), s.Close}, err
	})
}

// plan is a plan with its description, whose strings are C's.
type plan struct {
	*autotune.Plan
	description C.gemmtune_description
}

//export gemmtune_dispatch
func gemmtune_dispatch(handle C.gemmtune_handle, key *C.const_char, out *C.gemmtune_handle) C.gemmtune_status {
	return create(out, func() (*entry, error) {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil {
			return nil, err
		}
		shape, err := gemm.Parse(C.GoString(key))
		if err != nil {
			return nil, err
		}
		dispatched, err := e.Dispatch(shape)
		if err != nil {
			return nil, err
		}
		p := &plan{dispatched, describe(dispatched)}
		return &entry{p, uint64(handle), p.free}, nil
	})
}

func describe(p *autotune.Plan) C.gemmtune_description {
	unsettled := ""
	if err := p.Unsettled(); err != nil {
		unsettled = err.Error()
	}
	d := C.gemmtune_description{
		shape: C.CString(p.Shape().String()), winner: C.CString(p.Winner()), source: C.CString(string(p.Source())), unsettled: C.CString(unsettled),
		workspace_bytes: C.size_t(p.Workspace()),
	}
	if decision := p.Decision(); decision.Shape == p.Shape() { // a lender's times are of another shape
		d.us, d.default_us = C.double(p.Entrant().Micros), C.double(decision.Default().Micros)
	}
	return d
}

func (p *plan) free() error {
	d := p.description
	for _, text := range []*C.char{d.shape, d.winner, d.source, d.unsettled} {
		C.free(unsafe.Pointer(text))
	}
	return nil
}

//export gemmtune_describe
func gemmtune_describe(handle C.gemmtune_handle, out *C.gemmtune_description) C.gemmtune_status {
	return guard(func() error {
		p, err := lookUp[*plan](uint64(handle), "plan")
		if err != nil || out == nil {
			return cmp.Or(err, errNull)
		}
		*out = p.description
		return nil
	})
}

//export gemmtune_run
func gemmtune_run(planHandle, streamHandle C.gemmtune_handle, o *C.const_operands) C.gemmtune_status {
	return guard(func() error {
		p, planErr := lookUp[*plan](uint64(planHandle), "plan")
		s, streamErr := lookUp[stream](uint64(streamHandle), "stream")
		if planErr != nil || streamErr != nil || o == nil {
			return cmp.Or(planErr, streamErr, errNull)
		}
		operands := device.Operands{A: s.borrow(&o.a), B: s.borrow(&o.b), C: s.borrow(&o.c), Bias: s.borrow(&o.bias), Workspace: s.borrow(&o.workspace)}
		err := p.Run(s.Stream, operands.Scaled(float32(o.alpha), float32(o.beta)))
		if err != nil {
			s.Forget(err) // C has no Sync to report it a second time
		}
		return err
	})
}

func (s stream) borrow(b *C.gemmtune_buffer) device.Buffer {
	size := int(min(b.bytes, math.MaxInt))
	if s.onHost && b.data != nil {
		return device.BorrowHost(unsafe.Slice((*byte)(b.data), size))
	}
	return device.Borrow(uintptr(b.data), size)
}

//export gemmtune_close
func gemmtune_close(handle C.gemmtune_handle) C.gemmtune_status {
	return guard(func() error { return unregister(uint64(handle)) })
}
