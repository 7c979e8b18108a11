// Package dryrun records the kernels that package cuda is asked to launch on a stream, and keeps them from running.
package dryrun

import (
	"sync"

	"github.com/gemmtune/gemmtune/device"
)

// Launch is what the driver would have been given to launch a kernel.
type Launch struct {
	Config
	// Param is the bytes of the kernel's one parameter.
	Param []byte
}

// Config is a CUfunction and a cuda.Grid.
type Config struct {
	Function                              uintptr
	Blocks, Threads, SharedBytes, Cluster int
	PDL                                   bool
}

// logs maps each *device.Stream that is being recorded to its *[]Launch.
var logs sync.Map

// Record returns the launches that f makes on a stream. Nothing else may use the stream meanwhile.
// Any other kind of work, such as a copy or a call of cuBLASLt, is not recorded and does run.
func Record(s *device.Stream, f func() error) (launches []Launch, err error) {
	logs.Store(s, &launches)
	defer logs.Delete(s)
	err = f()
	return launches, err
}

// LogOf returns the list to which a stream's launches must be added, or nil if they must run.
func LogOf(s *device.Stream) *[]Launch {
	if log, found := logs.Load(s); found {
		return log.(*[]Launch)
	}
	return nil
}
