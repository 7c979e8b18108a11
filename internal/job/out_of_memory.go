package job

import (
	"errors"
	"os"
	"regexp"
)

// errOutOfMemory means that a worker died for lack of host memory. No candidate is to blame, because any allocation
// may be the one that fails. Its text is a verb phrase, like the cause of a [crashError].
var errOutOfMemory = errors.New("ran out of host memory")

// errOutOfThreads is like errOutOfMemory. The system gives the same error for a thread whose stack does not fit as for
// one that is over the limit on threads.
var errOutOfThreads = errors.New("ran out of host memory or threads")

// These match the first line that the runtime of Go or C++ prints when it ends a process for lack of a resource.
var (
	outOfMemoryLine = regexp.MustCompile(`^(fatal error: |runtime: |runtime/cgo: )+` +
		`(out of memory|cannot allocate memory|failed to reserve|VirtualAlloc of)|^terminate called .*std::bad_alloc`)
	outOfThreadsLine = regexp.MustCompile(`^runtime(/cgo)?: (pthread_create failed|failed to create new OS thread)`)
)

// shortageIn returns the error that a line of a worker's output announces, or nil.
func shortageIn(line string) error {
	switch {
	case outOfMemoryLine.MatchString(line):
		return errOutOfMemory
	case outOfThreadsLine.MatchString(line):
		return errOutOfThreads
	}
	return nil
}

func isShortage(err error) bool {
	return errors.Is(err, errOutOfMemory) || errors.Is(err, errOutOfThreads)
}

// vmstatPath is a variable so that a test can stand in for the kernel.
var vmstatPath = "/proc/vmstat"

var oomKillLine = regexp.MustCompile(`(?m)^oom_kill \d+$`)

// oomKills returns a text that changes whenever Linux's OOM killer ends a process, or "" on another system. Nothing
// else tells its SIGKILL from a person's.
func oomKills() string {
	vmstat, _ := os.ReadFile(vmstatPath)
	return string(oomKillLine.Find(vmstat))
}
