package store

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
)

const maxFileBytes, maxRecordBytes = 1 << 30, 1 << 20

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", cache.ErrCorrupt, fmt.Sprintf(format, args...))
}

// isBad reports whether an error lies in a file's contents.
func isBad(err error) bool {
	return errors.Is(err, cache.ErrCorrupt) || errors.Is(err, cache.ErrForeign)
}

// about names the database in an error, if there is one.
func about(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("database %s: %w", path, err)
}
