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

// ErrUnsupported is a kernel's refusal of a problem.
var ErrUnsupported = errors.New("the kernel cannot run this problem")

// Problem mirrors the struct in pack.h.
type Problem struct {
	M, N, K, Batch            int64
	LDA, LDB, LDC             int64
	StrideA, StrideB, StrideC int64
	Multiprocessors, Splits   int64
	Raster, Swizzle, PDL      int64
}

// Operands mirrors the struct in pack.h.
type Operands struct {
	A, B, C, Bias, Workspace, Stream uintptr
	Alpha, Beta                      float32
}

// Library is a tier's loaded library.
type Library struct {
	// Version is that of the [Recipe] that it was built from.
	Version string

	tier, probe, find, stages, smemBytes, prepare, launch, statusText *dl.Func
}

// loaded holds a function a tier that loads it once: a library cannot be unloaded.
var loaded sync.Map

// Load returns a tier's library from the embedded pack.
func Load(tier sm.Tier) (*Library, error) {
	load, _ := loaded.LoadOrStore(tier, sync.OnceValues(func() (*Library, error) {
		if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
			return nil, fmt.Errorf("%w: the CUTLASS kernels are built for linux/amd64, not %s/%s", device.ErrUnsupported, runtime.GOOS, runtime.GOARCH)
		}
		image, file, err := Unpack(tier.String())
		if err != nil {
			return nil, err
		}
		return LoadImage(tier, file.Version, image)
	}))
	return load.(func() (*Library, error))()
}

// LoadImage loads a tier's library from memory. The NVIDIA driver's library must be loadable.
func LoadImage(tier sm.Tier, version string, image []byte) (*Library, error) {
	lib, err := dl.OpenImage("gemmtune-"+tier.String(), image)
	if err != nil {
		return nil, err
	}
	var table dl.Table
	l := &Library{
		Version:    version,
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
	if got := sm.Tier(int32(l.tier.Call())); got != tier {
		return nil, fmt.Errorf("loading the %v kernels gave those of %v", tier, got)
	}
	return l, nil
}

// Probe returns an error if the library's code cannot run in the current context, as when the
// driver is too old for its PTX.
func (l *Library) Probe() error { return l.check(l.probe.Call()) }

// Entry is a variant within a loaded library.
type Entry struct {
	lib     *Library
	variant uintptr
}

// Find returns the entry of a variant.
func (l *Library) Find(v Variant) (Entry, error) {
	variant := l.find.Call(uintptr(dl.CString(v.Name())))
	if variant == 0 {
		return Entry{}, fmt.Errorf("the pack lacks %s: rebuild it", v.Name())
	}
	return Entry{l, variant}, nil
}

// Resources returns what the variant uses.
func (e Entry) Resources() Resources {
	return Resources{int(int32(e.lib.stages.Call(e.variant))), int(int32(e.lib.smemBytes.Call(e.variant)))}
}

// Prepare loads the kernel into the current context, and returns the workspace that p needs.
func (e Entry) Prepare(p *Problem) (workspace int, err error) {
	var size uint64
	status := e.lib.prepare.Call(e.variant, uintptr(unsafe.Pointer(p)), uintptr(unsafe.Pointer(&size)))
	return int(size), e.lib.check(status)
}

// Launch enqueues a prepared problem in the current context.
func (e Entry) Launch(p *Problem, o *Operands) error {
	return e.lib.check(e.lib.launch.Call(e.variant, uintptr(unsafe.Pointer(p)), uintptr(unsafe.Pointer(o))))
}

func (l *Library) check(status uintptr) error {
	// pack.h has the first two, and the rest are CUDA's.
	const ok, unsupported, outOfMemory, oldDriver, noImage, newPTX = 0, -1, 2, 35, 209, 222
	switch int32(status) {
	case ok:
		return nil
	case unsupported:
		return ErrUnsupported
	case outOfMemory:
		return device.ErrOutOfMemory
	case oldDriver, noImage, newPTX:
		return fmt.Errorf("%w: %s", device.ErrUnsupported, dl.String(l.statusText.Call(status)))
	}
	return errors.New(dl.String(l.statusText.Call(status)))
}
