// A stand-in for the driver of an H100, and for the part of cuBLASLt that an engine opens. It runs
// nothing, and prints what it is asked to do. The test adds every other function, as one that
// succeeds.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../src/driver_abi.h"

enum { FOREIGN_STREAM = 77, GREEN_STREAM = 88, CAPTURED_STREAM = 99, HOPPER_PARAM_WORDS = 88 };

static char primary, other_context;
static int primary_is_retained;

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

int cuDevicePrimaryCtxRetain(void** context) {
  *context = &primary;
  primary_is_retained++;
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(void) {
  primary_is_retained--;
  return 0;
}

int cuStreamGetCtx(uintptr_t stream, void** context) {
  *context = stream == FOREIGN_STREAM || stream == GREEN_STREAM ? &other_context : &primary;
  return 0;
}

int cuStreamGetGreenCtx(uintptr_t stream, void** context) {
  *context = stream == GREEN_STREAM ? &other_context : NULL;
  return 0;
}

size_t cublasLtGetVersion(void) { return 130100; }

int cuDeviceGetName(char* name) {
  strcpy(name, "Stand-in");
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute) {
  enum { MULTIPROCESSORS = 16, MAJOR = 75 };
  // MPS can give each context a share of its own, which shows only once there is a context.
  const int multiprocessors = getenv("STANDIN_MPS_SHARE") && primary_is_retained ? 66 : 132;
  *value = attribute == MULTIPROCESSORS ? multiprocessors : attribute == MAJOR ? 9 : 0;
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
