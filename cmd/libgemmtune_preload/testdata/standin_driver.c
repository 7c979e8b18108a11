// A stand-in for CUDA's driver that has only what the shim asks of it, so no engine can open on it.
// STANDIN_CONTEXT says what is current: "none", "primary" or "own".
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_CONTEXT = 201 };

static char primary, own;

int cuCtxGetCurrent(void** context) {
  const char* kind = getenv("STANDIN_CONTEXT");
  *context = strcmp(kind, "primary") == 0 ? &primary : strcmp(kind, "own") == 0 ? &own : NULL;
  return SUCCESS;
}

int cuCtxGetId(void* context, unsigned long long* id) {
  cuCtxGetCurrent(&context);
  *id = context == &primary ? 1 : 2;
  return context ? SUCCESS : INVALID_CONTEXT;
}

int cuCtxGetDevice(int* device) {
  *device = 0;
  return SUCCESS;
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  *is_active = 1;
  return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = &primary;
  return SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) { return SUCCESS; }

int cuStreamIsCapturing(void* stream, int* status) {
  *status = 0;
  return SUCCESS;
}

int cuLaunchKernelEx(void) { return INVALID_CONTEXT; }
