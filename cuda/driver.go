package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/gemmtune/gemmtune/device"
	"github.com/gemmtune/gemmtune/internal/dl"
)

var (
	// ErrNoDriver is returned when NVIDIA's driver is not installed.
	ErrNoDriver = errors.New("no NVIDIA driver")
	// ErrNoDevice is returned when the driver finds no GPU, or none with the requested ordinal.
	ErrNoDevice = errors.New("no such GPU")
)

// driver lists the driver functions that loadDriver binds.
var driver dl.Table

var (
	cuInit                    = driver.Func("cuInit")
	cuDriverGetVersion        = driver.Func("cuDriverGetVersion")
	cuGetErrorName            = driver.Func("cuGetErrorName")
	cuGetErrorString          = driver.Func("cuGetErrorString")
	cuDeviceGetCount          = driver.Func("cuDeviceGetCount")
	cuDeviceGet               = driver.Func("cuDeviceGet")
	cuDeviceGetName           = driver.Func("cuDeviceGetName")
	cuDeviceGetAttribute      = driver.Func("cuDeviceGetAttribute")
	cuDeviceTotalMem          = driver.Func("cuDeviceTotalMem_v2")
	cuDevicePrimaryCtxRetain  = driver.Func("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease = driver.Func("cuDevicePrimaryCtxRelease_v2")
	cuCtxGetCurrent           = driver.Func("cuCtxGetCurrent")
	cuCtxPushCurrent          = driver.Func("cuCtxPushCurrent_v2")
	cuCtxPopCurrent           = driver.Func("cuCtxPopCurrent_v2")
	cuStreamCreate            = driver.Func("cuStreamCreate")
	cuStreamGetCtx            = driver.Func("cuStreamGetCtx")
	cuStreamSynchronize       = driver.Func("cuStreamSynchronize")
	cuStreamQuery             = driver.Func("cuStreamQuery")
	cuStreamWaitEvent         = driver.Func("cuStreamWaitEvent")
	cuStreamDestroy           = driver.Func("cuStreamDestroy_v2")
	cuMemAlloc                = driver.Func("cuMemAlloc_v2")
	cuMemFree                 = driver.Func("cuMemFree_v2")
	cuMemGetInfo              = driver.Func("cuMemGetInfo_v2")
	cuMemPoolCreate           = driver.Func("cuMemPoolCreate")
	cuMemPoolDestroy          = driver.Func("cuMemPoolDestroy")
	cuMemAllocFromPoolAsync   = driver.Func("cuMemAllocFromPoolAsync")
	cuMemFreeAsync            = driver.Func("cuMemFreeAsync")
	cuMemHostAlloc            = driver.Func("cuMemHostAlloc")
	cuMemFreeHost             = driver.Func("cuMemFreeHost")
	cuMemsetD8Async           = driver.Func("cuMemsetD8Async")
	cuMemcpyDtoDAsync         = driver.Func("cuMemcpyDtoDAsync_v2")
	cuMemcpyHtoDAsync         = driver.Func("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync         = driver.Func("cuMemcpyDtoHAsync_v2")
	cuEventCreate             = driver.Func("cuEventCreate")
	cuEventRecord             = driver.Func("cuEventRecord")
	cuEventQuery              = driver.Func("cuEventQuery")
	cuEventSynchronize        = driver.Func("cuEventSynchronize")
	cuEventElapsedTime        = driver.Func("cuEventElapsedTime")
	cuEventDestroy            = driver.Func("cuEventDestroy_v2")
	cuModuleLoadData          = driver.Func("cuModuleLoadData")
	cuModuleGetFunction       = driver.Func("cuModuleGetFunction")
	cuModuleUnload            = driver.Func("cuModuleUnload")
	cuFuncGetAttribute        = driver.Func("cuFuncGetAttribute")
	cuFuncSetAttribute        = driver.Func("cuFuncSetAttribute")
	cuTensorMapEncodeTiled    = driver.Func("cuTensorMapEncodeTiled")
	cuLaunchKernelEx          = driver.Func("cuLaunchKernelEx")

	cuThreadExchangeStreamCaptureMode = driver.Func("cuThreadExchangeStreamCaptureMode")
	cuStreamBeginCapture              = driver.Func("cuStreamBeginCapture_v2")
	cuStreamIsCapturing               = driver.Func("cuStreamIsCapturing")
	cuStreamGetCaptureInfo            = driver.Func("cuStreamGetCaptureInfo_v2")
	cuStreamEndCapture                = driver.Func("cuStreamEndCapture")
	cuGraphInstantiate                = driver.Func("cuGraphInstantiateWithFlags")
	cuGraphLaunch                     = driver.Func("cuGraphLaunch")
	cuGraphDestroy                    = driver.Func("cuGraphDestroy")
	cuGraphExecDestroy                = driver.Func("cuGraphExecDestroy")
	cuUserObjectCreate                = driver.Func("cuUserObjectCreate")
	cuUserObjectRelease               = driver.Func("cuUserObjectRelease")
	cuGraphRetainUserObject           = driver.Func("cuGraphRetainUserObject")
)

// Green contexts came with CUDA 12.4, so an older driver lacks this function.
var (
	cuStreamGetGreenCtx = &dl.Func{Name: "cuStreamGetGreenCtx"}
	hasGreenContexts    bool
)

// These values come from cuda.h. The tests map each name to NVIDIA's, and check the value against the header.
const (
	errorOutOfMemory = 2
	errorStubLibrary = 34
	errorNoDevice    = 100
	errorNoBinary    = 209
	errorPTXTooNew   = 222
	errorNotReady    = 600

	attributeClockRate       = 13
	attributeMultiprocessors = 16
	attributeL2Bytes         = 38
	attributeThreadsEach     = 39
	attributeMajor           = 75
	attributeMinor           = 76
	attributeSharedBytes     = 97
	attributeMemoryPools     = 115
	attributeMPS             = 133

	streamNonBlocking   = 1
	hostAllocDeviceMap  = 2
	eventDisableTiming  = 2
	allocationPinned    = 1
	locationDevice      = 1
	captureStatusNone   = 0
	captureModeRelaxed  = 2
	userObjectNoSync    = 1
	functionPTXVersion  = 5
	functionSharedBytes = 8
	launchCluster       = 4
	launchPDL           = 6
)

func driverName() string {
	if runtime.GOOS == "windows" {
		return "nvcuda.dll"
	}
	return "libcuda.so.1"
}

// loadDriver loads and initializes the driver on its first call, and returns the same result ever after.
var loadDriver = sync.OnceValue(func() error {
	lib, err := dl.Open(driverName())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoDriver, err)
	}
	if err := lib.Bind(driver...); err != nil {
		return fmt.Errorf("the NVIDIA driver is too old: %w", err)
	}
	hasGreenContexts = lib.Bind(cuStreamGetGreenCtx) == nil
	return call(cuInit, 0)
})

// Error describes a failed call to the CUDA driver.
type Error struct {
	Call string // the name of the driver function, such as "cuModuleLoadData"
	Code int    // the CUresult that the function returned
}

// Error returns the function's name, followed by the driver's description and name of the error.
func (e *Error) Error() string {
	var name, text uintptr
	cuGetErrorName.Call(uintptr(e.Code), uintptr(unsafe.Pointer(&name)))
	cuGetErrorString.Call(uintptr(e.Code), uintptr(unsafe.Pointer(&text)))
	if name == 0 {
		return fmt.Sprintf("%s: error %d", e.Call, e.Code)
	}
	return fmt.Sprintf("%s: %s (%s)", e.Call, dl.String(text), dl.String(name))
}

// Unwrap returns the sentinel error that corresponds to the code: [device.ErrOutOfMemory], [ErrNoDriver],
// [ErrNoDevice], or [device.ErrUnsupported] for code that the GPU or the driver cannot run.
// For any other error code it returns nil.
func (e *Error) Unwrap() error {
	switch e.Code {
	case errorOutOfMemory:
		return device.ErrOutOfMemory
	case errorStubLibrary:
		return ErrNoDriver
	case errorNoDevice:
		return ErrNoDevice
	case errorNoBinary, errorPTXTooNew:
		return device.ErrUnsupported
	}
	return nil
}

// call calls a driver function without making a context current, and converts its CUresult to an error.
// Convert pointers to uintptr in the argument list itself, as [dl.Func.Call] requires.
//
//go:uintptrescapes
func call(f *dl.Func, args ...uintptr) error {
	if code := int32(f.Call(args...)); code != 0 {
		return &Error{Call: f.Name, Code: int(code)}
	}
	return nil
}

// DriverVersion returns the newest CUDA version that the driver supports, such as 13 and 0 for CUDA 13.0.
func DriverVersion() (major, minor int, err error) {
	if err := loadDriver(); err != nil {
		return 0, 0, err
	}
	var version int32 // 1000*major + 10*minor
	err = call(cuDriverGetVersion, uintptr(unsafe.Pointer(&version)))
	return int(version) / 1000, int(version) % 1000 / 10, err
}

// Count returns the number of GPUs that are visible to this process.
func Count() (int, error) {
	if err := loadDriver(); err != nil {
		return 0, err
	}
	var count int32
	err := call(cuDeviceGetCount, uintptr(unsafe.Pointer(&count)))
	return int(count), err
}
