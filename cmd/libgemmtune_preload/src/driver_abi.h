// What the shim needs of cuda.h, so that it builds without NVIDIA's headers.
#ifndef SHIM_DRIVER_ABI_H
#define SHIM_DRIVER_ABI_H

#include <stdint.h>

enum {
  LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
  LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
};

// A CUlaunchAttribute.
typedef struct {
  uint64_t id;
  uint32_t value[16];
} launch_attribute;

// A CUlaunchConfig.
typedef struct {
  uint32_t grid[3], block[3], shared_bytes;
  uintptr_t stream;
  const launch_attribute* attributes;
  uint32_t attribute_count;
} launch_config;

#endif
