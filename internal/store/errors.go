package store

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/cache"
)

const (
	maxFileBytes   = 1 << 30 // the largest database file
	maxRecordBytes = 1 << 20 // the largest decision, measured as JSON
)

var errFileTooLarge = fmt.Errorf("%w: a database may have at most %d bytes", cache.ErrTooLarge, maxFileBytes)

// corruptf returns a [cache.ErrCorrupt] with a formatted explanation.
func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", cache.ErrCorrupt, fmt.Sprintf(format, args...))
}

// isContentError reports whether err blames a file's contents, as opposed to a failure to access the file.
func isContentError(err error) bool {
	return errors.Is(err, cache.ErrCorrupt) || errors.Is(err, cache.ErrForeign)
}

// withPath adds the database's path to err. It returns nil if err is nil.
func withPath(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("database %s: %w", path, err)
}
