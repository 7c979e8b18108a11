package cuda

import (
	"testing"
	"unsafe"

	"github.com/gemmtune/gemmtune/internal/dl"
)

var Driver = append(dl.Table{cuStreamGetGreenCtx}, driver...)

var Constants = map[string]uintptr{
	"CUDA_ERROR_OUT_OF_MEMORY":                              errorOutOfMemory,
	"CUDA_ERROR_STUB_LIBRARY":                               errorStubLibrary,
	"CUDA_ERROR_NO_DEVICE":                                  errorNoDevice,
	"CU_DEVICE_ATTRIBUTE_CLOCK_RATE":                        attributeClockRate,
	"CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT":              attributeMultiprocessors,
	"CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE":                     attributeL2Bytes,
	"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":          attributeMajor,
	"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":          attributeMinor,
	"CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED":            attributeMemoryPools,
	"CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR":    attributeThreadsEach,
	"CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": attributeSharedBytes,
	"CU_DEVICE_ATTRIBUTE_MPS_ENABLED":                       attributeMPS,
	"CU_STREAM_NON_BLOCKING":                                streamNonBlocking,
	"CU_MEMHOSTALLOC_DEVICEMAP":                             hostAllocDeviceMap,
	"CUDA_ERROR_NO_BINARY_FOR_GPU":                          errorNoBinary,
	"CUDA_ERROR_UNSUPPORTED_PTX_VERSION":                    errorPTXTooNew,
	"CUDA_ERROR_NOT_READY":                                  errorNotReady,
	"CU_EVENT_DISABLE_TIMING":                               eventDisableTiming,
	"CU_MEM_ALLOCATION_TYPE_PINNED":                         allocationPinned,
	"CU_MEM_LOCATION_TYPE_DEVICE":                           locationDevice,
	"CU_STREAM_CAPTURE_STATUS_NONE":                         captureStatusNone,
	"CU_STREAM_CAPTURE_MODE_RELAXED":                        captureModeRelaxed,
	"CU_USER_OBJECT_NO_DESTRUCTOR_SYNC":                     userObjectNoSync,
	"CU_FUNC_ATTRIBUTE_PTX_VERSION":                         functionPTXVersion,
	"CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION": launchPDL,
	"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES":       functionSharedBytes,
	"CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION":                 launchCluster,
	"CU_TENSOR_MAP_DATA_TYPE_UINT8":                         tensorTypeByBytes[1],
	"CU_TENSOR_MAP_DATA_TYPE_UINT16":                        tensorTypeByBytes[2],
	"CU_TENSOR_MAP_DATA_TYPE_UINT32":                        tensorTypeByBytes[4],
	"CU_TENSOR_MAP_SWIZZLE_32B":                             tensorSwizzleByBytes[32],
	"CU_TENSOR_MAP_SWIZZLE_64B":                             tensorSwizzleByBytes[64],
	"CU_TENSOR_MAP_SWIZZLE_128B":                            tensorSwizzleByBytes[128],
	"CU_TENSOR_MAP_INTERLEAVE_NONE":                         tensorInterleaveNone,
	"CU_TENSOR_MAP_L2_PROMOTION_L2_128B":                    tensorPromoteL2To128,
	"CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE":                     tensorFillWithZeros,
	"sizeof(CUtensorMap)":                                   unsafe.Sizeof(TensorMap{}),
	"sizeof(CUlaunchConfig)":                                unsafe.Sizeof(launchConfig{}),
	"offsetof(CUlaunchConfig, hStream)":                     unsafe.Offsetof(launchConfig{}.stream),
	"offsetof(CUlaunchConfig, numAttrs)":                    unsafe.Offsetof(launchConfig{}.numAttributes),
	"sizeof(CUlaunchAttribute)":                             unsafe.Sizeof(launchAttribute{}),
	"offsetof(CUlaunchAttribute, value)":                    unsafe.Offsetof(launchAttribute{}.value),
	"sizeof(CUmemPoolProps)":                                unsafe.Sizeof(poolProps{}),
	"offsetof(CUmemPoolProps, location.id)":                 unsafe.Offsetof(poolProps{}.locationID),
	"sizeof(CUdevice)":                                      unsafe.Sizeof(Device{}.handle),
	"sizeof(CUdeviceptr)":                                   unsafe.Sizeof(uintptr(0)),
}

func CurrentContext(t *testing.T) (context uintptr) {
	get := &dl.Func{Name: "cuCtxGetCurrent"}
	lib, err := dl.Open(driverName())
	if err == nil {
		err = lib.Bind(get)
	}
	if err == nil {
		err = call(get, uintptr(unsafe.Pointer(&context)))
	}
	if err != nil {
		t.Fatal(err)
	}
	return context
}
