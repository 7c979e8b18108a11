// Package stopwatch times short calls on the host. On Windows, [time.Now] advances only about once a millisecond, so
// it would give most launches no time at all.
package stopwatch

import "time"

// Time calls f, and returns how long it took.
func Time(f func() error) (time.Duration, error) {
	start := now()
	err := f()
	return now() - start, err
}
