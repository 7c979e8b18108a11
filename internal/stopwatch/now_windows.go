package stopwatch

import (
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

var (
	kernel32         = windows.NewLazySystemDLL("kernel32.dll")
	queryCounter     = kernel32.NewProc("QueryPerformanceCounter")
	countsEachSecond = sync.OnceValue(func() int64 { return query(kernel32.NewProc("QueryPerformanceFrequency")) })
)

// now returns the time since some fixed moment.
func now() time.Duration {
	frequency := countsEachSecond()
	counts := query(queryCounter)
	// The whole seconds are converted apart, because counts times a billion would overflow within the hour.
	return time.Duration(counts/frequency)*time.Second + time.Duration(counts%frequency)*time.Second/time.Duration(frequency)
}

func query(function *windows.LazyProc) (value int64) {
	_, _, _ = function.Call(uintptr(unsafe.Pointer(&value))) // neither function can fail, since Windows XP
	return value
}
