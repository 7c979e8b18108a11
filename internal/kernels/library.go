package kernels

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
	"github.com/gemmtune/gemmtune/sm"
)

// ErrUnsupported is returned when a CUTLASS kernel says that it cannot run a problem.
var ErrUnsupported = errors.New("the kernel cannot run this problem")

// The pack has one shared library, which holds Hopper's TMA kernels.
const (
	LibraryFile = "sm90_library"
	libraryTier = sm.SM90
)

// LibrariesLoad says whether this platform can load that library. Every platform can load a fatbin.
const LibrariesLoad = runtime.GOOS == "linux" && runtime.GOARCH == "amd64"

// Library is the loaded shared library. Its functions are declared in pack.h.
type Library struct {
	tier, probe, find, stages, smemBytes, prepare, launch, statusText *dl.Func
}

// LoadLibrary returns the embedded pack's library, which it loads only once. It needs [LibrariesLoad].
var LoadLibrary = sync.OnceValues(func() (*Library, error) {
	image, err := Unpack(LibraryFile)
	if err != nil {
		return nil, err
	}
	return LoadImage(image)
})

// LoadImage loads a build of the library from memory. The NVIDIA driver's library must be loadable.
func LoadImage(image []byte) (*Library, error) {
	lib, err := dl.OpenImage("gemmtune-"+libraryTier.String(), image)
	if err != nil {
		return nil, err
	}
	var table dl.Table
	l := &Library{
		tier:       table.Func("gemmtune_tier"),
		probe:      table.Func("gemmtune_probe"),
		find:       table.Func("gemmtune_find"),
		stages:     table.Func("gemmtune_stages"),
		smemBytes:  table.Func("gemmtune_smem_bytes"),
		prepare:    table.Func("gemmtune_prepare"),
		launch:     table.Func("gemmtune_launch"),
		statusText: table.Func("gemmtune_status_text"),
	}
	if err := lib.Bind(table...); err != nil {
		return nil, err
	}
	if got := sm.Tier(int32(l.tier.Call())); got != libraryTier {
		return nil, fmt.Errorf("loading the %v kernels gave those of %v", libraryTier, got)
	}
	return l, nil
}

// Probe returns an error if the library's code cannot run in the current context, as when the
// driver is too old.
func (l *Library) Probe() error { return l.check(l.probe.Call()) }

// Entry is one kernel within a loaded library.
type Entry struct {
	lib      *Library
	instance uintptr // a pointer to the C++ Instance
}

// Find returns the library's entry for an instance.
func (l *Library) Find(instance Instance) (Entry, error) {
	pointer := l.find.Call(uintptr(dl.CString(instance.Name())))
	if pointer == 0 {
		return Entry{}, errNotInPack(instance.Name())
	}
	return Entry{l, pointer}, nil
}

// Resources asks the library what the kernel uses.
func (e Entry) Resources() Resources {
	return Resources{
		Stages:    int(int32(e.lib.stages.Call(e.instance))),
		SmemBytes: int(int32(e.lib.smemBytes.Call(e.instance))),
	}
}

// Prepare loads the kernel into the current context, and returns the workspace that p needs.
func (e Entry) Prepare(p *Problem) (workspace int, err error) {
	var size uint64
	status := e.lib.prepare.Call(e.instance, uintptr(unsafe.Pointer(p)), uintptr(unsafe.Pointer(&size)))
	return int(size), e.lib.check(status)
}

// Launch enqueues a prepared problem in the current context.
func (e Entry) Launch(p *Problem, o *Operands) error {
	return e.lib.check(e.lib.launch.Call(e.instance, uintptr(unsafe.Pointer(p)), uintptr(unsafe.Pointer(o))))
}

// The statuses that the library's functions return. The positive ones are values of cudaError_t.
const (
	statusOK                 = 0
	statusUnsupported        = -1
	statusMemoryAllocation   = 2
	statusInsufficientDriver = 35
	statusNoKernelImage      = 209
)

// check turns a status into an error.
func (l *Library) check(status uintptr) error {
	switch int32(status) {
	case statusOK:
		return nil
	case statusUnsupported:
		return ErrUnsupported
	case statusMemoryAllocation:
		return device.ErrOutOfMemory
	case statusInsufficientDriver, statusNoKernelImage:
		return fmt.Errorf("%w: %s", device.ErrUnsupported, dl.String(l.statusText.Call(status)))
	}
	return errors.New(dl.String(l.statusText.Call(status)))
}
