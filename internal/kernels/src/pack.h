// The C interface of a tier's library. candidates/cutlass mirrors these structs.
#pragma once

#include <cstdint>

namespace gemmtune {

// A row-major GEMM and the run-time choices for it. Sizes and strides count elements.
struct Problem {
  int64_t m, n, k, batch;
  int64_t lda, ldb, ldc;
  int64_t stride_a, stride_b, stride_c;
  int64_t multiprocessors;
  int64_t splits;  // of K, at least 1; with 1, a stream-K kernel decides for itself
  // Only Hopper's kernels read the rest.
  int64_t
      raster;  // the side along which blocks take tiles: 0 to let CUTLASS choose, 1 for M, 2 for N
  int64_t swizzle;  // the width of the bands in which they do: 1, 2, 4 or 8
  int64_t pdl;      // whether to start before the previous kernel has quite ended
};

struct Operands {
  const void* a;
  const void* b;
  void* c;
  const void* bias;  // null for none
  void* workspace;
  void* stream;
  float alpha, beta;
};

// A positive status is a cudaError_t.
enum Status : int { kOk = 0, kUnsupported = -1, kWorkspaceFailed = -2 };

struct Variant {
  const char* name;  // null ends a list
  int stages, smem_bytes;
  int (*prepare)(const Problem&, uint64_t* workspace_bytes);
  int (*launch)(const Problem&, const Operands&);
};

template <class Gemm>
constexpr Variant variant(const char* name) {
  return {name, Gemm::kStages, Gemm::kSmemBytes, Gemm::prepare, Gemm::launch};
}

// Generated for each tier from the variant table: its number, and its lists up to a null one.
extern const int kTier;
extern const Variant* const kLists[];

}  // namespace gemmtune

extern "C" {
int gemmtune_tier();
// Returns a status that says whether the library's code can run in the current context.
int gemmtune_probe();
// Returns null for a name that the library lacks.
const gemmtune::Variant* gemmtune_find(const char* name);
int gemmtune_stages(const gemmtune::Variant*);
int gemmtune_smem_bytes(const gemmtune::Variant*);
// Loads the kernel into the current context and sizes its workspace. Call it before any launch.
int gemmtune_prepare(const gemmtune::Variant*, const gemmtune::Problem*, uint64_t* workspace_bytes);
int gemmtune_launch(const gemmtune::Variant*, const gemmtune::Problem*, const gemmtune::Operands*);
const char* gemmtune_status_text(int status);
}
