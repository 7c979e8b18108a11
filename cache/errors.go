package cache

import "errors"

// These errors come from reading or writing a database file. Test for them with [errors.Is]. A file that causes
// any of them is left unchanged.
var (
	// ErrCorrupt is returned for a database that is damaged, for example by truncation or by an edit.
	ErrCorrupt = errors.New("damaged")
	// ErrForeign is returned for a file that is not a gemmtune database, or whose format is too new for this
	// release.
	ErrForeign = errors.New("not a gemmtune database")
	// ErrTooLarge is returned for a file larger than 1 GiB or a decision larger than 1 MiB, and for a write that
	// would exceed either limit.
	ErrTooLarge = errors.New("too large")
	// ErrBusy is returned when another process keeps the file locked for too long.
	ErrBusy = errors.New("locked by another process")
)
