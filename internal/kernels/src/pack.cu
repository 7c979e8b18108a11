// The entry points of a tier's library.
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

const Variant* gemmtune_find(const char* name) {
  for (auto list = kLists; *list; ++list) {
    for (auto v = *list; v->name; ++v) {
      if (std::strcmp(v->name, name) == 0) return v;
    }
  }
  return nullptr;
}

int gemmtune_stages(const Variant* v) { return v->stages; }

int gemmtune_smem_bytes(const Variant* v) { return v->smem_bytes; }

int gemmtune_prepare(const Variant* v, const Problem* p, uint64_t* workspace_bytes) {
  return v->prepare(*p, workspace_bytes);
}

int gemmtune_launch(const Variant* v, const Problem* p, const Operands* o) {
  return v->launch(*p, *o);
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
