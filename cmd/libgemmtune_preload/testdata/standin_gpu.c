// A stand-in for the driver of an H100, and for the part of cuBLASLt that an engine opens. It runs
// nothing, and prints what it is asked to do. The test adds every other function, as one that
// succeeds.
#include <stdio.h>
#include <string.h>

#include "../src/driver_abi.h"

enum { CAPTURED_STREAM = 99, HOPPER_PARAM_WORDS = 88 };

static char primary;

#define RETURNS(name, type, value) \
  int name(type* result) {         \
    *result = value;               \
    return 0;                      \
  }
RETURNS(cuDriverGetVersion, int, 13000)
RETURNS(cuDeviceGetCount, int, 1)
RETURNS(cuDeviceTotalMem_v2, size_t, 1ul << 36)
RETURNS(cuCtxGetDevice, int, 0)
RETURNS(cuCtxGetCurrent, void*, &primary)
RETURNS(cuDevicePrimaryCtxRetain, void*, &primary)

size_t cublasLtGetVersion(void) { return 130100; }

int cuDeviceGetName(char* name) {
  strcpy(name, "Stand-in");
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute) {
  enum { MULTIPROCESSORS = 16, MAJOR = 75 };
  *value = attribute == MULTIPROCESSORS ? 132 : attribute == MAJOR ? 9 : 0;
  return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *is_active = 1;
  return 0;
}

int cuStreamIsCapturing(uintptr_t stream, int* status) {
  *status = stream == CAPTURED_STREAM;
  return 0;
}

int cuModuleGetFunction(uintptr_t* function, void* module, const char* name) {
  printf("load %s\n", name);
  *function = strlen(name);
  return 0;
}

int cuTensorMapEncodeTiled(uint64_t* map, int type, int rank, uint64_t address, uint64_t* sizes) {
  puts("encode");
  map[0] = address;
  memcpy(map + 1, sizes, rank * sizeof *sizes);
  return 0;
}

int cuLaunchKernelEx(const launch_config* c, uintptr_t function, const uint64_t** params) {
  printf("launch %lu on %lu: %u blocks of %u, %u bytes;", function, c->stream, c->grid[0],
         c->block[0], c->shared_bytes);
  for (const launch_attribute* a = c->attributes; a < c->attributes + c->attribute_count; a++) {
    printf(" attribute %lu = %u,%u,%u;", a->id, a->value[0], a->value[1], a->value[2]);
  }
  for (int i = 0; i < HOPPER_PARAM_WORDS; i++) printf(" %lx", params[0][i]);
  puts("");
  return 0;
}
