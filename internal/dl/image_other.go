//go:build !linux

package dl

import (
	"errors"
	"fmt"
)

// OpenImage always returns an error, because loading a library from memory is supported only on Linux.
func OpenImage(name string, _ []byte) (*Library, error) {
	return nil, fmt.Errorf("loading %s from memory: %w", name, errors.ErrUnsupported)
}
