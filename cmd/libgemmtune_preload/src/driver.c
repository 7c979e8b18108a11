#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

#include "driver_abi.h"
#include "library.h"

// Each function returns zero for success.
static struct {
  bool is_loaded, is_complete;
  int (*get_context_id)(void* context, unsigned long long* id);
  int (*get_current)(void** context);
  int (*get_device)(int* device);
  int (*get_primary_state)(int device, unsigned* flags, int* is_active);
  int (*retain_primary)(void** context, int device);
  int (*release_primary)(int device);
  int (*is_capturing)(void* stream, int* status);
  int (*launch)(const launch_config* config, void* function, void** params, void** extra);
} driver;

// Creating a cuBLAS handle loads the driver, so it is there by the first GEMM or never.
static void find_driver(void) {
  void* handle = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) {
    dlerror();
    return;
  }
  driver.is_loaded = true;
  driver.get_context_id = find_function(handle, "cuCtxGetId");
  driver.get_current = find_function(handle, "cuCtxGetCurrent");
  driver.get_device = find_function(handle, "cuCtxGetDevice");
  driver.get_primary_state = find_function(handle, "cuDevicePrimaryCtxGetState");
  driver.retain_primary = find_function(handle, "cuDevicePrimaryCtxRetain");
  driver.release_primary = find_function(handle, "cuDevicePrimaryCtxRelease_v2");
  driver.is_capturing = find_function(handle, "cuStreamIsCapturing");
  driver.launch = find_function(handle, "cuLaunchKernelEx");
  driver.is_complete = driver.get_context_id && driver.get_current && driver.get_device &&
                       driver.get_primary_state && driver.retain_primary &&
                       driver.release_primary && driver.is_capturing && driver.launch;
}

static const char NO_CONTEXT[] = "the thread has no current CUDA context";

const char* current_context(uint64_t* id) {
  static pthread_once_t found = PTHREAD_ONCE_INIT;
  pthread_once(&found, find_driver);

  unsigned long long current = 0;
  if (driver.is_loaded && !driver.is_complete) return "the driver is older than CUDA 12";
  if (driver.is_loaded && driver.get_context_id(NULL, &current) != 0) return NO_CONTEXT;
  *id = current;
  return NULL;
}

static bool is_primary(void* context, int device) {
  // Retaining a primary context that is not active would create it.
  unsigned flags;
  int is_active = 0;
  void* primary;
  if (driver.get_primary_state(device, &flags, &is_active) != 0 || !is_active ||
      driver.retain_primary(&primary, device) != 0) {
    return false;
  }
  driver.release_primary(device);
  return context == primary;
}

const char* current_gpu(int* ordinal) {
  *ordinal = GEMMTUNE_NO_DRIVER;
  if (!driver.is_loaded) return NULL;
  void* context;
  if (driver.get_current(&context) != 0 || driver.get_device(ordinal) != 0) return NO_CONTEXT;
  return is_primary(context, *ordinal) ? NULL : "the context is not the GPU's primary context";
}

bool is_capturing(uintptr_t stream) {
  int status = 0;
  return driver.is_complete && driver.is_capturing((void*)stream, &status) == 0 && status != 0;
}

bool launch_kernel(const gemmtune_template* t, void* param, uintptr_t stream) {
  launch_attribute attributes[2];
  unsigned count = 0;
  if (t->pdl) {
    attributes[count++] =
        (launch_attribute){LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
  }
  if (t->cluster > 1) {
    attributes[count++] =
        (launch_attribute){LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {t->cluster, 1, 1}};
  }
  const launch_config config = {.grid = {t->blocks, 1, 1},
                                .block = {t->threads, 1, 1},
                                .shared_bytes = t->shared_bytes,
                                .stream = stream,
                                .attributes = attributes,
                                .attribute_count = count};
  return driver.launch(&config, (void*)t->function, &param, NULL) == 0;
}
