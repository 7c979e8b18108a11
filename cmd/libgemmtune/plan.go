package main

/*
#include <stdlib.h>
#include "gemmtune.h"

// Go cannot spell const, but api.c passes the header's arguments to the exported functions.
typedef const char const_char;
*/
import "C"

import (
	"unsafe"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/gemm"
)

// plan is the value behind a plan handle.
type plan struct {
	*autotune.Plan
	description C.gemmtune_description // its strings are in C memory, which free releases
}

//export gemmtune_go_dispatch
func gemmtune_go_dispatch(handle C.gemmtune_handle, key *C.const_char, out *C.gemmtune_handle) C.gemmtune_status {
	return createHandle(out, func() (*entry, error) {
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

		p := &plan{Plan: dispatched, description: describe(dispatched)}
		return &entry{value: p, engine: uint64(handle), close: p.free}, nil
	})
}

// describe returns the C description of a plan. The caller must free its strings.
func describe(p *autotune.Plan) C.gemmtune_description {
	unsettled := ""
	if err := p.Unsettled(); err != nil {
		unsettled = err.Error()
	}
	d := C.gemmtune_description{
		shape:           C.CString(p.Shape().String()),
		winner:          C.CString(p.Winner()),
		source:          C.CString(string(p.Source())),
		unsettled:       C.CString(unsettled),
		workspace_bytes: C.size_t(p.Workspace()),
	}

	// The times in a borrowed decision were measured on another shape, so they are left out.
	if decision := p.Decision(); decision.Shape == p.Shape() {
		d.us = C.double(p.Entrant().Micros)
		d.default_us = C.double(decision.Default().Micros)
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

//export gemmtune_go_describe
func gemmtune_go_describe(handle C.gemmtune_handle, out *C.gemmtune_description) C.gemmtune_status {
	return statusOf(func() error {
		p, err := lookUp[*plan](uint64(handle), "plan")
		if err != nil {
			return err
		}
		if out == nil {
			return errNull
		}
		*out = p.description
		return nil
	})
}
