// The entry points of the library of Hopper's kernels.
#include "pack.h"

#include <cuda_runtime.h>

#include <cstring>

using namespace gemmtune;

__global__ void probe() {}

int gemmtune_tier() { return kTier; }

int gemmtune_probe() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, probe);
}

const Instance* gemmtune_find(const char* name) {
  for (auto list = kLists; *list; ++list) {
    for (auto kernel = *list; kernel->name; ++kernel) {
      if (std::strcmp(kernel->name, name) == 0) return kernel;
    }
  }
  return nullptr;
}

int gemmtune_stages(const Instance* kernel) { return kernel->stages; }

int gemmtune_smem_bytes(const Instance* kernel) { return kernel->smem_bytes; }

int gemmtune_prepare(const Instance* kernel, const Problem* p, uint64_t* workspace_bytes) {
  return kernel->prepare(*p, workspace_bytes);
}

int gemmtune_launch(const Instance* kernel, const Problem* p, const Operands* o) {
  return kernel->launch(*p, *o);
}

const char* gemmtune_status_text(int status) {
  switch (status) {
    case kUnsupported:
      return "the kernel cannot run this problem";
    case kWorkspaceFailed:
      return "the workspace could not be cleared";
    default:
      return cudaGetErrorString(static_cast<cudaError_t>(status));
  }
}
