package main

// #include <stddef.h>
import "C"

import (
	"fmt"
	"slices"
	"unsafe"
)

// maxSizedBytes is far more than any struct will have. It keeps a size that was never set from causing a long read.
const maxSizedBytes = 4096

// readSized returns a copy of a C struct that starts with its size. firstBytes is the size that the struct had in the
// first header that declared it.
//
// A program that was built with an earlier header passes a shorter struct, so the memory after it is not read, and
// the missing fields are zero. One that was built with a later header passes a longer struct, whose extra fields are
// harmless if they are all zero.
func readSized[T any](name string, given *T, firstBytes uintptr) (copied T, err error) {
	size, knownBytes := uintptr(*(*C.size_t)(unsafe.Pointer(given))), unsafe.Sizeof(copied)
	if size < firstBytes || size > maxSizedBytes {
		return copied, fmt.Errorf("%w: the %s' size is %d, and this version knows %d bytes of them", errInvalid, name, size, knownBytes)
	}
	// Every header's struct is a whole number of words. Any other size would cut a pointer in two.
	if size%unsafe.Alignof(copied) != 0 {
		return copied, fmt.Errorf("%w: the %s' size is %d, which ends inside a field", errInvalid, name, size)
	}

	bytes := unsafe.Slice((*byte)(unsafe.Pointer(given)), size)
	extra := bytes[copy(unsafe.Slice((*byte)(unsafe.Pointer(&copied)), knownBytes), bytes):]
	if i := slices.IndexFunc(extra, func(b byte) bool { return b != 0 }); i >= 0 {
		return copied, fmt.Errorf("%w: the %s set a field at byte %d, and this version knows only %d bytes of them",
			errInvalid, name, int(knownBytes)+i, knownBytes)
	}
	return copied, nil
}
