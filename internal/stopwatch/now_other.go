//go:build !windows

package stopwatch

import "time"

var origin = time.Now()

// now returns the time since some fixed moment.
func now() time.Duration { return time.Since(origin) }
