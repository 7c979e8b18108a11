// The arguments of every CUTLASS kernel, and the C interface of the library of Hopper's kernels.
// internal/kernels/problem.go mirrors Problem and Operands.
#pragma once

#include <cstdint>

namespace gemmtune {

// A row-major GEMM and the run-time choices for it. Sizes and strides count elements.
struct Problem {
  int64_t m, n, k, batch;
  int64_t lda, ldb, ldc;
  int64_t stride_a, stride_b, stride_c;
  int64_t multiprocessors;
  // The split-K factor, at least 1. With 1, a stream-K kernel decides for itself.
  int64_t splits;

  // Only Hopper's kernels read the remaining fields.

  // The axis along which blocks take tiles: 0 lets CUTLASS choose, 1 is M, and 2 is N.
  int64_t raster;
  // The width in tiles of the bands that blocks walk through: 1, 2, 4 or 8.
  int64_t swizzle;
  // Nonzero for programmatic dependent launch (PDL).
  int64_t pdl;
};

struct Operands {
  const void* a;
  const void* b;
  void* c;
  const void* residual;  // what beta multiplies, with C's layout; it may be C itself
  const void* bias;      // null if the GEMM has no bias
  void* workspace;
  void* stream;
  float alpha, beta;
};

// A positive status is a cudaError_t.
enum Status : int { kOk = 0, kUnsupported = -1, kWorkspaceFailed = -2 };

// One compiled kernel: an instance of the Gemm template of a source file.
struct Instance {
  const char* name;  // a null name ends a list
  int stages, smem_bytes;
  int (*prepare)(const Problem&, uint64_t* workspace_bytes);
  int (*launch)(const Problem&, const Operands&);
};

template <class Gemm>
constexpr Instance instance(const char* name) {
  return {name, Gemm::kStages, Gemm::kSmemBytes, Gemm::prepare, Gemm::launch};
}

// The builder generates these two from the table of kernels.
extern const int kTier;
extern const Instance* const kLists[];  // a null list is the last

}  // namespace gemmtune

extern "C" {
int gemmtune_tier();
// Returns a status that says whether the library's code can run in the current context.
int gemmtune_probe();
// Returns null if the library has no kernel of that name.
const gemmtune::Instance* gemmtune_find(const char* name);
int gemmtune_stages(const gemmtune::Instance*);
int gemmtune_smem_bytes(const gemmtune::Instance*);
// Loads the kernel into the current context and sizes its workspace. Call it before any launch.
int gemmtune_prepare(const gemmtune::Instance*, const gemmtune::Problem*,
                     uint64_t* workspace_bytes);
int gemmtune_launch(const gemmtune::Instance*, const gemmtune::Problem*, const gemmtune::Operands*);
const char* gemmtune_status_text(int status);
}
