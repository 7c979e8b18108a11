package main

// #include "gemmtune.h"
import "C"

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/gemmtune/gemmtune/cuda"
	"github.com/gemmtune/gemmtune/device"
)

// stream is the value behind a stream handle.
type stream struct {
	*device.Stream
	onHost bool // whether the stream's buffers are host memory, as opposed to GPU memory
}

//export gemmtune_go_borrow_stream
func gemmtune_go_borrow_stream(handle C.gemmtune_handle, address C.uintptr_t, out *C.gemmtune_handle) C.gemmtune_status {
	return createHandle(out, func() (*entry, error) {
		e, err := lookUp[*engine](uint64(handle), "engine")
		if err != nil {
			return nil, err
		}

		gpu, isGPU := e.Device().(*cuda.Device)
		s := stream{onHost: !isGPU}
		switch {
		case isGPU:
			s.Stream, err = gpu.BorrowStream(uintptr(address))
		case address == 0:
			s.Stream, err = e.Device().NewStream()
		default:
			err = fmt.Errorf("%w: the host has no CUDA streams", errInvalid)
		}
		if err != nil {
			return nil, err
		}
		return &entry{value: s, engine: uint64(handle), close: s.Close}, nil
	})
}

// borrow wraps the caller's memory as a buffer for the stream's device.
func (s stream) borrow(b *C.gemmtune_buffer) device.Buffer {
	size := int(min(b.bytes, math.MaxInt))
	if s.onHost && b.data != nil {
		return device.BorrowHost(unsafe.Slice((*byte)(b.data), size))
	}
	return device.Borrow(uintptr(b.data), size)
}
