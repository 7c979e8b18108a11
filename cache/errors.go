package cache

import "errors"

// A file that causes one of these errors is left as it is.
var (
	// ErrCorrupt is returned for a damaged database.
	ErrCorrupt = errors.New("damaged")
	// ErrForeign is returned for a file that is no database of a format that this release knows.
	ErrForeign = errors.New("not a gemmtune database")
	// ErrTooLarge is returned for a file over 1 GiB or a decision over 1 MiB, or a write that would make one.
	ErrTooLarge = errors.New("too large")
	// ErrBusy is returned when another process keeps the file locked for too long.
	ErrBusy = errors.New("locked by another process")
)
