// GEMMs with one short side, which are bound by the time to read the other operand once.
//
// "Tokens" are the rows of the short operand, and "weights" are the rows of the long one. Both are
// contiguous along K. A block owns a few groups of 8 weight rows, so that the grid can be sized to
// the GPU. The block's warps interleave along K and load straight into mma.sync's fragments. They
// use no shared memory and no barrier until the end, when they add their sums in a fixed order.
#include <type_traits>

#include "matrix.cuh"

// A small GEMM takes only three microseconds, and a kernel waits for each line of its parameter
// that it reads. So the parameter holds only what the kernel needs, in about a third of a Gemm's
// size.
struct Skinny {
  struct Input {
    const void* data;
    int64_t batch_step, row_step, rows;
  } tokens, weights;
  int32_t depth;
  uint32_t blocks_per_matrix;

  void *c, *addend, *bias;
  int64_t c_batch_step, c_row_step;
  float alpha, beta;
  uint8_t c_element, activation;
  bool swapped;  // whether the tokens are C's columns, and not its rows

  // Returns the part of a Gemm that its epilogue uses.
  __device__ Gemm epilogue() const {
    Gemm g{};
    g.c.data = c;
    g.c.batch_step = c_batch_step;
    g.c.row_step = c_row_step;
    g.c.col_step = 1;
    g.addend = addend;
    g.bias.data = bias;
    g.c.element = g.bias.element = Element(c_element);
    g.activation = Activation(activation);
    g.alpha = alpha;
    g.beta = beta;
    return g;
  }
};

namespace {

constexpr int kWarp = 32, kMaxWarps = 16, kMaxThreads = kWarp * kMaxWarps;
// One load by a warp covers 8 rows, with 4 lanes of 16 bytes along each row. A step is two loads,
// which is one cache line of each row.
constexpr int kGroup = 8, kLanes = 4, kVector = 8, kLoad = kLanes * kVector, kStep = 2 * kLoad;
// A thread has registers for the results of this many loads.
constexpr int kLoadsInFlight = 20;

// Under programmatic dependent launch, the previous kernel may still be writing until this returns.
__device__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The asm is volatile, so that no load moves above await_previous_kernel(). Weights are read only
// once (kOnce), so they bypass L1.
template <bool kOnce>
__device__ uint4 load(const void* address, bool inside) {
  uint4 v{};
  if (inside && kOnce) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
  } else if (inside) {
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
  }
  return v;
}

#define SKINNY_MMA(type)                                                                 \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type                             \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
               : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)                  \
               : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(weights.x), \
                 "r"(weights.y))

// Accumulates 16 tokens times 8 weight rows. The sum is the same whichever lane holds which k, so
// long as both operands agree. Each lane can therefore keep the adjacent elements that it loaded.
template <class T>
__device__ void mma(float4& sums, uint2 upper, uint2 lower, uint2 weights) {
  if constexpr (std::is_same_v<T, __half>) {
    SKINNY_MMA("f16.f16");
  } else {
    SKINNY_MMA("bf16.bf16");
  }
}

// Points to the row that this lane reads in each of kGroups groups. Rows past the end of the matrix
// repeat its last row, and their sums are dropped.
template <class T, int kGroups>
struct Rows {
  const T* row[kGroups];

  __device__ Rows(const Skinny::Input& m, int64_t batch, int64_t first) {
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const int64_t r = first + i * kGroup + threadIdx.x % kWarp / kLanes;
      row[i] =
          static_cast<const T*>(m.data) + batch * m.batch_step + min(r, m.rows - 1) * m.row_step;
    }
  }
};

template <class T, int kTokens, int kRows>
__device__ void multiply(const Skinny& p) {
  constexpr int kTokenGroups = kTokens / kGroup, kWeightGroups = kRows / kGroup;
  constexpr int kPairs = (kTokenGroups + 1) / 2;  // one mma takes two groups of tokens
  // An iteration loads as many steps as fit in registers, from one to four.
  constexpr int kFit = kLoadsInFlight / (2 * (kTokenGroups + kWeightGroups));
  constexpr int kLoads = 2 * (kFit < 1 ? 1 : kFit > 4 ? 4 : kFit);
  extern __shared__ float partial[];  // [warp][token][row]

  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  // The first matrix, which is usually the only one, does not wait for a division.
  const unsigned batch = blockIdx.x < p.blocks_per_matrix ? 0 : blockIdx.x / p.blocks_per_matrix;
  const int64_t first = int64_t(blockIdx.x - batch * p.blocks_per_matrix) * kRows;
  const Rows<T, kTokenGroups> tokens(p.tokens, batch, 0);
  const Rows<T, kWeightGroups> weights(p.weights, batch, first);
  const int depth = p.depth;
  const auto column = [&](int start, int i) {
    return start + i / 2 * warps * kStep + i % 2 * kLoad + lane % kLanes * kVector;
  };

  await_previous_kernel();

  float4 sums[kPairs][kWeightGroups] = {};
#pragma unroll 1
  for (int start = warp * kStep; start < depth; start += kLoads / 2 * warps * kStep) {
    uint4 w[kLoads][kWeightGroups], x[kLoads][2 * kPairs] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int k = column(start, i);
#pragma unroll
      for (int j = 0; j < kWeightGroups; ++j) w[i][j] = load<true>(weights.row[j] + k, k < depth);
#pragma unroll
      for (int j = 0; j < kTokenGroups; ++j) x[i][j] = load<false>(tokens.row[j] + k, k < depth);
    }
    __syncwarp();  // keeps the scheduler from holding loads back to save registers
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const uint4 upper = x[i][2 * pair], lower = x[i][2 * pair + 1];
#pragma unroll
        for (int j = 0; j < kWeightGroups; ++j) {
          mma<T>(sums[pair][j], {upper.x, upper.y}, {lower.x, lower.y}, {w[i][j].x, w[i][j].y});
          mma<T>(sums[pair][j], {upper.z, upper.w}, {lower.z, lower.w}, {w[i][j].z, w[i][j].w});
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kTokenGroups; ++i) {
    float* row = partial + (warp * kTokens + i * kGroup + lane / kLanes) * kRows;
#pragma unroll
    for (int j = 0; j < kWeightGroups; ++j) {
      const float4 s = sums[i / 2][j];
      reinterpret_cast<float2*>(row + j * kGroup)[lane % kLanes] =
          i % 2 ? float2{s.z, s.w} : float2{s.x, s.y};
    }
  }
  __syncthreads();
  const Gemm gemm = p.epilogue();
  for (int i = threadIdx.x; i < int(p.tokens.rows) * kRows; i += blockDim.x) {
    const int64_t token = i / kRows, weight = first + i % kRows;
    if (weight >= p.weights.rows) continue;
    float sum = 0;
#pragma unroll
    for (int from = 0; from < kMaxWarps; ++from) {
      sum += from < warps ? partial[from * kTokens * kRows + i] : 0;
    }
    const int64_t row = p.swapped ? weight : token, col = p.swapped ? token : weight;
    gemm.finish(gemm.c.offset(batch, row, col), col, sum);
  }
}

}  // namespace

#define SKINNY_KERNEL(name, T, tokens, rows)                                \
  extern "C" __global__ void __launch_bounds__(kMaxThreads, 1)              \
      skinny_##name##_##tokens##x##rows(const __grid_constant__ Skinny p) { \
    multiply<T, tokens, rows>(p);                                           \
  }
#define SKINNY_TILE(tokens, rows) \
  SKINNY_KERNEL(bf16, __nv_bfloat16, tokens, rows) SKINNY_KERNEL(f16, __half, tokens, rows)

// The builder appends a SKINNY_TILE for each row of the table in tiles.go.
