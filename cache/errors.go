package cache

import (
	"errors"
	"fmt"

	"github.com/gemmtune/gemmtune/cache/internal/pages"
)

// A file that causes one of these errors is left as it is.
var (
	// ErrCorrupt is returned for a damaged database.
	ErrCorrupt = pages.ErrDamaged
	// ErrForeign is returned for a file that is no database of a format that this release knows.
	ErrForeign = errors.New("not a gemmtune database")
	// ErrTooLarge is returned for a file over 1 GiB or a decision over 1 MiB, or a write that would make one.
	ErrTooLarge = errors.New("too large")
	// ErrBusy is returned when another process keeps the file locked for too long.
	ErrBusy = errors.New("locked by another process")
)

const maxFileBytes, maxRecordBytes = 1 << 30, 1 << 20

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// isBad reports whether an error lies in a file's contents.
func isBad(err error) bool { return errors.Is(err, ErrCorrupt) || errors.Is(err, ErrForeign) }

// about names the database in an error, if there is one.
func about(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("database %s: %w", path, err)
}
