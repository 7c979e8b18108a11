// The activation that follows a plain GEMM. It is bound by memory, so a thread takes 16 bytes of C
// at a time wherever the rows are aligned.
#include "groups.cuh"
#include "matrix.cuh"

// gpu.go mirrors this struct.
struct Elementwise {
  Matrix from, to;  // the same matrix, unless the activation is gated
  Groups groups;    // of the rows; their count may be zero
  bool gated, by_vectors;
};

namespace {

constexpr int kWarp = 32, kVectorBytes = 16;

template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T elements[kCount];
};

// Returns how many rows belong to some group. A whole warp must call it.
__device__ int routed_rows(const Groups& groups) {
  int end = 0;
  for (int g = threadIdx.x % kWarp; g < groups.count; g += kWarp) end = max(end, groups.ends[g]);
  for (int lanes = 1; lanes < kWarp; lanes *= 2) end = max(end, __shfl_xor_sync(~0u, end, lanes));
  return min(end, groups.rows);
}

template <class T, int kCount>
__device__ void activate_rows(const Elementwise& p, int64_t rows) {
  using Items = Vector<T, kCount>;
  const int64_t row_items = p.to.cols / kCount, threads = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
       i < p.to.batch * rows * row_items; i += threads) {
    const int64_t line = i / row_items, col = i % row_items * kCount;
    const int64_t batch = line < rows ? 0 : line / rows, row = line - batch * rows;
    const T* const from = static_cast<const T*>(p.from.data) + p.from.offset(batch, row, col);

    const Items gate = *reinterpret_cast<const Items*>(from);
    Items up = gate, result;
    if (p.gated) up = *reinterpret_cast<const Items*>(from + p.to.cols);
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      result.elements[e] = silu(gate.elements[e]) * (p.gated ? float(up.elements[e]) : 1);
    }
    *reinterpret_cast<Items*>(static_cast<T*>(p.to.data) + p.to.offset(batch, row, col)) = result;
  }
}

template <class T>
__device__ void activate_all(const Elementwise& p) {
  const int64_t rows = p.groups.count > 0 ? routed_rows(p.groups) : p.to.rows;
  if (p.by_vectors) {
    activate_rows<T, kVectorBytes / sizeof(T)>(p, rows);
  } else {
    activate_rows<T, 1>(p, rows);
  }
}

}  // namespace

extern "C" __global__ void activate_bf16(Elementwise p) { activate_all<__nv_bfloat16>(p); }
extern "C" __global__ void activate_f16(Elementwise p) { activate_all<__half>(p); }
extern "C" __global__ void activate_f32(Elementwise p) { activate_all<float>(p); }
