// Command libgemmtune is gemmtune's C library, whose interface gemmtune.h documents. Build it with
// -buildmode=c-shared.
//
// The package only converts arguments and results between C and Go. Package autotune makes every decision.
// The header's functions are in api.c, and reach the Go functions through the guards in guard.h.
package main

// #include "gemmtune.h"
import "C"

// main is never called, but a shared library must be a main package.
func main() {}

// createHandle calls build, registers the result, and stores the new handle in *out. On failure it stores zero.
func createHandle(out *C.gemmtune_handle, build func() (*entry, error)) C.gemmtune_status {
	return statusOf(func() error {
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

//export gemmtune_go_close
func gemmtune_go_close(handle C.gemmtune_handle) C.gemmtune_status {
	return statusOf(func() error { return closeHandle(uint64(handle)) })
}
