// The tile loop of the fallback GEMM, which runs on any GPU, with no tensor cores and no alignment.
//
// A block of 16×16 threads owns a square tile of C and walks K in slices, widened to FP32 in
// shared memory. The next slice is fetched into registers while this one is multiplied. FP8
// elements are multiplied by their scales as they are widened.
//
// For SwiGLU, a tile's columns take turns between the gate and the up projection, so that one
// thread has both sums of an element of C.
#pragma once

#include <type_traits>

#include "fp8.cuh"

namespace {

constexpr int kSide = 16;
constexpr int kThreads = kSide * kSide;
// Before Ampere, leaving room for two blocks on each SM would spill registers.
#if __CUDA_ARCH__ >= 800
constexpr int kBlocksPerSM = 2;
#else
constexpr int kBlocksPerSM = 1;
#endif

// Moves one operand's slices from global memory, through registers, to shared memory. A slice is
// kTile rows of A or columns of B (the "outer" axis) by kDepth elements of K.
template <class T, int kTile, int kDepth>
class Slice {
 public:
  // The padding spreads the stores of a K-contiguous operand over the banks.
  using Shared = float[kDepth][kTile + 4];

  // Neighbouring threads take neighbouring addresses, along whichever axis is contiguous.
  // If up_step is not zero, each odd position is that far from the even one before it.
  __device__ Slice(const T* origin, int64_t outer_left, int64_t outer_step, int64_t k_step,
                   int64_t up_step = 0)
      : outer_left_(outer_left < kTile ? outer_left : kTile), advance_(kDepth * k_step) {
    const bool along_k = k_step == 1;
    outer_ = along_k ? threadIdx.x / kDepth : threadIdx.x % kTile;
    k_ = along_k ? threadIdx.x % kDepth : threadIdx.x / kTile;
    outer_stride_ = along_k ? kThreads / kDepth : 0;
    k_stride_ = along_k ? 0 : kThreads / kTile;
    const int gated = up_step != 0;  // outer_stride_ is even, so a thread stays on one side
    next_ = origin + (outer_ >> gated) * outer_step + outer_ % 2 * up_step + k_ * k_step;
    stride_ = (outer_stride_ >> gated) * outer_step + k_stride_ * k_step;
  }

  __device__ void fetch(int64_t k_left) {
    const int depth = k_left < kDepth ? k_left : kDepth;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool inside = outer_ + i * outer_stride_ < outer_left_ && k_ + i * k_stride_ < depth;
      registers_[i] = inside ? next_[i * stride_] : T(0.0f);
    }
    next_ += advance_;
  }

  __device__ void store(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i)
      shared[k_ + i * k_stride_][outer_ + i * outer_stride_] = registers_[i];
  }

  // Stores FP8 codes. scale(outer) returns the scale of a row or column, which no slice changes.
  template <class Scale>
  __device__ void store_scaled(Shared& shared, Element element, Scale scale) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int outer = outer_ + i * outer_stride_;
      shared[k_ + i * k_stride_][outer] =
          outer < outer_left_ ? decode_fp8(element, registers_[i]) * scale(outer) : 0;
    }
  }

 private:
  static constexpr int kLoads = kTile * kDepth / kThreads;
  int outer_, k_, outer_stride_, k_stride_, outer_left_;
  int64_t stride_, advance_;
  const T* next_;
  T registers_[kLoads];
};

// Returns the position in a tile of a thread's i-th row or column. A thread owns runs of four, so
// that it reads shared memory 16 bytes at a time.
template <int kEach>
__device__ int position(int thread, int i) {
  constexpr int kRun = kEach < 4 ? kEach : 4;
  return (i / kRun * kSide + thread) * kRun + i % kRun;
}

// The epilogue is not inlined, because a thread calls it up to 64 times.
__device__ __noinline__ void finish(const Gemm& g, int64_t offset, int64_t col, float sum) {
  g.finish(offset, col, sum);
}

__device__ __noinline__ void finish_gated(const Gemm& g, int64_t offset, int64_t col, float gate,
                                          float up) {
  gate = fmaf(g.alpha, gate, g.bias.data ? g.bias.load(col) : 0);
  up = fmaf(g.alpha, up, g.bias.data ? g.bias.load(g.c.cols + col) : 0);
  g.c.store(offset, silu(gate) * up);
}

// T is uint8_t for either type of FP8.
template <class T>
using GemmOf = std::conditional_t<std::is_same_v<T, uint8_t>, ScaledGemm, Gemm>;

// Computes a block's share of C's tiles, which are numbered along each row of tiles in turn. The
// share starts at tiles.first(), and goes on through tiles.after() to the end of C.
template <class T, int kTile, int kDepth, class Tiles>
__device__ void multiply(const GemmOf<T>& g, Tiles tiles) {
  using Operand = Slice<T, kTile, kDepth>;
  constexpr int kEach = kTile / kSide;
  __shared__ __align__(16) typename Operand::Shared shared_a, shared_b;

  const int64_t m = g.c.rows, n = g.b.cols, k = g.a.cols;
  const int gated = g.activation == Activation::kSwiGLU;
  const int64_t tiles_m = ceil_div(m, kTile), tiles_n = ceil_div(n, kTile);
  const int x = threadIdx.x % kSide, y = threadIdx.x / kSide;

  for (int64_t tile = tiles.first(); tile < g.c.batch * tiles_m * tiles_n;
       tile = tiles.after(tile)) {
    const int64_t batch = tile / (tiles_m * tiles_n);
    const int64_t top = tile / tiles_n % tiles_m * kTile, left = tile % tiles_n * kTile;
    Operand a(static_cast<const T*>(g.a.data) + g.a.offset(batch, top, 0), m - top, g.a.row_step,
              g.a.col_step);
    Operand b(static_cast<const T*>(g.b.data) + g.b.offset(batch, 0, left >> gated), n - left,
              g.b.col_step, g.b.row_step, gated * g.c.cols * g.b.col_step);
    float sum[kEach][kEach] = {};

    a.fetch(k);
    b.fetch(k);
    for (int64_t k_left = k; k_left > 0; k_left -= kDepth) {
      if constexpr (std::is_same_v<T, uint8_t>) {
        const auto scale_of_row = [&](int i) { return *g.scales_a.of(batch, top + i, k - k_left); };
        const auto scale_of_col = [&](int j) {
          const int64_t col = gated ? (left + j) / 2 + j % 2 * g.c.cols : left + j;
          return *g.scales_b.of(batch, col, k - k_left);
        };
        a.store_scaled(shared_a, g.a.element, scale_of_row);
        b.store_scaled(shared_b, g.b.element, scale_of_col);
      } else {
        a.store(shared_a);
        b.store(shared_b);
      }
      __syncthreads();
      a.fetch(k_left - kDepth);
      b.fetch(k_left - kDepth);
#pragma unroll
      for (int d = 0; d < kDepth; ++d) {
#pragma unroll
        for (int i = 0; i < kEach; ++i) {
#pragma unroll
          for (int j = 0; j < kEach; ++j) {
            sum[i][j] += shared_a[d][position<kEach>(y, i)] * shared_b[d][position<kEach>(x, j)];
          }
        }
      }
      __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < kEach; ++i) {
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        const int64_t row = top + position<kEach>(y, i), col = left + position<kEach>(x, j);
        if (row >= m || col >= n) continue;
        if (!gated) {
          finish(g, g.c.offset(batch, row, col), col, sum[i][j]);
        } else if (j % 2 == 0) {
          finish_gated(g, g.c.offset(batch, row, col / 2), col / 2, sum[i][j], sum[i][j | 1]);
        }
      }
    }
  }
}

}  // namespace

// Calls a macro with the name, the type, the tile and the depth of each kernel.
#define SIMT_FOR_EACH_KERNEL(KERNEL)  \
  KERNEL(bf16, __nv_bfloat16, 128, 8) \
  KERNEL(f16, __half, 128, 8)         \
  KERNEL(f32, float, 128, 8)          \
  KERNEL(fp8, uint8_t, 128, 8)        \
  KERNEL(bf16, __nv_bfloat16, 32, 32) \
  KERNEL(f16, __half, 32, 32)         \
  KERNEL(f32, float, 32, 32)          \
  KERNEL(fp8, uint8_t, 32, 32)
