package main

// #include "guard.h"
import "C"

import (
	"context"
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

// statuses maps errors to C statuses. If an error matches several rows, the first row wins.
var statuses = []struct {
	status C.gemmtune_status
	causes []error
}{
	{C.GEMMTUNE_LOST, []error{device.ErrLost}},
	{C.GEMMTUNE_INVALID, []error{
		errInvalid, autotune.ErrInvalidOptions, gemm.ErrInvalidShape, device.ErrInvalidOperand, device.ErrClosed,
	}},
	{C.GEMMTUNE_MISS, []error{autotune.ErrMiss}},
	{C.GEMMTUNE_OUT_OF_MEMORY, []error{device.ErrOutOfMemory, device.ErrTooBig}},
	{C.GEMMTUNE_NOT_INVARIANT, []error{autotune.ErrNotInvariant}},
	{C.GEMMTUNE_TIMEOUT, []error{context.DeadlineExceeded}},
}

// statusOf runs call and returns its result as a C status. If call fails or panics, statusOf also sets the
// calling thread's last error.
func statusOf(call func() error) (status C.gemmtune_status) {
	defer func() {
		if cause := recover(); cause != nil {
			status = reportError(fmt.Errorf("internal error: %v", cause))
		}
	}()
	if err := call(); err != nil {
		return reportError(err)
	}
	return C.GEMMTUNE_OK
}

// reportError sets the calling thread's last error to err, and returns the status that corresponds to err.
func reportError(err error) C.gemmtune_status {
	text := err.Error()
	start := unsafe.Pointer(unsafe.StringData(text))
	C.gemmtune_set_error((*C.char)(start), C.int(len(text)))

	for _, s := range statuses {
		for _, cause := range s.causes {
			if errors.Is(err, cause) {
				return s.status
			}
		}
	}
	return C.GEMMTUNE_FAILED
}
