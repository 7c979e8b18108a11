//go:build !linux

package dl

import (
	"errors"
	"fmt"
)

// OpenImage loads a library from memory, which only Linux can do.
func OpenImage(name string, _ []byte) (*Library, error) {
	return nil, fmt.Errorf("loading %s from memory: %w", name, errors.ErrUnsupported)
}
