package main

// #include "gemmtune.h"
// void gemmtune_set_error(const char* text, int length);
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gemmtune/gemmtune/autotune"
	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/gemm"
)

var (
	errInvalid = errors.New("invalid argument")
	errNull    = fmt.Errorf("%w: a pointer is null", errInvalid)
)

// statuses are in order of precedence.
var statuses = []struct {
	status C.gemmtune_status
	causes []error
}{
	{C.GEMMTUNE_LOST, []error{device.ErrLost}},
	{C.GEMMTUNE_INVALID, []error{errInvalid, autotune.ErrInvalidOptions, gemm.ErrInvalidShape, device.ErrInvalidOperand, device.ErrClosed}},
	{C.GEMMTUNE_MISS, []error{autotune.ErrMiss}},
	{C.GEMMTUNE_OUT_OF_MEMORY, []error{device.ErrOutOfMemory, device.ErrTooBig}},
}

// guard turns a call's error, or its panic, into a status and the calling thread's last error.
func guard(call func() error) (status C.gemmtune_status) {
	defer func() {
		if cause := recover(); cause != nil {
			status = fail(fmt.Errorf("internal error: %v", cause))
		}
	}()
	if err := call(); err != nil {
		return fail(err)
	}
	return C.GEMMTUNE_OK
}

func fail(err error) C.gemmtune_status {
	text := err.Error()
	C.gemmtune_set_error((*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.int(len(text)))
	for _, s := range statuses {
		for _, cause := range s.causes {
			if errors.Is(err, cause) {
				return s.status
			}
		}
	}
	return C.GEMMTUNE_FAILED
}
