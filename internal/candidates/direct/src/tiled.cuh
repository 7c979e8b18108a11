// The tiled kernel. A block computes one tile of C over one split of K, through a pipeline of
// slices in shared memory. Its sums then pass through the same memory, so that C is written in
// rows.
#pragma once

#include <type_traits>

#include "sums.cuh"

// The compile-time description of one kernel. tiles.go has the table of them.
template <class Element, bool kTransA, bool kTransB, int Rows, int Cols, int Depth, int kWarpsDown,
          int kWarpsAcross, int Stages>
struct Tiling {
  using T = Element;
  static constexpr int kRows = Rows, kCols = Cols, kDepth = Depth, kStages = Stages;
  static constexpr int kThreads = kWarpsDown * kWarpsAcross * kWarp;
  static constexpr int kWarpRows = kRows / kWarpsDown, kWarpCols = kCols / kWarpsAcross;

  using A = SliceLayout<T, !kTransA, kRows, kDepth>;
  using B = SliceLayout<T, kTransB, kCols, kDepth>;
  static constexpr int kStageBytes = A::kBytes + B::kBytes;
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  using Sums = std::conditional_t<kIsFloat, FloatSums<Tiling>, TensorSums<Tiling>>;

  // The pitch of the staged sums, in elements of either size. The padding spreads them over the
  // banks.
  static constexpr int kStagedPitch = kCols + 8;

  static __device__ int warp_top() { return threadIdx.x / kWarp / kWarpsAcross * kWarpRows; }
  static __device__ int warp_left() { return threadIdx.x / kWarp % kWarpsAcross * kWarpCols; }
};

// What one block computes. Blocks are numbered along a row of tiles first, so that neighbours share
// their rows of A, and finish each other's sectors of C while those are in the cache.
template <class Tile>
struct Job {
  __device__ explicit Job(const Params& p) {
    const Matrix& c = p.g.c;
    uint32_t number = blockIdx.x;
    uint32_t down = p.across.divide(number);
    left = number * Tile::kCols;
    uint32_t in_batch = p.down.divide(down);
    top = down * Tile::kRows;
    batch = p.splits.divide(in_batch);
    split = in_batch;

    first_k = split * p.split_depth;
    rows = min(int(c.rows) - top, Tile::kRows);
    cols = min(int(c.cols) - left, Tile::kCols);
    depth = min(int(p.g.a.cols) - first_k, int(p.split_depth));
  }

  int batch, split;
  int top, left, first_k;
  int rows, cols, depth;  // that lie inside the GEMM
};

template <class Tile>
__device__ void multiply_slices(const Params& p, const Job<Tile>& job, char* shared,
                                typename Tile::Sums& sums) {
  const Gemm& g = p.g;
  using T = typename Tile::T;
  const uint32_t address = __shfl_sync(~0u, shared_address(shared), 0);
  SliceLoader<typename Tile::A, Tile::kThreads> a(
      static_cast<const T*>(g.a.data) + g.a.offset(job.batch, job.top, job.first_k),
      Tile::A::kAlongK ? g.a.row_step : g.a.col_step, job.rows, address);
  SliceLoader<typename Tile::B, Tile::kThreads> b(
      static_cast<const T*>(g.b.data) + g.b.offset(job.batch, job.first_k, job.left),
      Tile::B::kAlongK ? g.b.col_step : g.b.row_step, job.cols, address + Tile::A::kBytes);
  const bool has_sums = Tile::warp_top() < job.rows && Tile::warp_left() < job.cols;
  follow_previous_kernel();

  // Each turn starts one slice, and multiplies the one that was started kStages - 1 turns earlier.
  // A short K touches only the first stages, so its launch may leave out the others.
  constexpr int kAhead = (Tile::kStages - 1) * Tile::kDepth;
  const int k_left = g.a.cols - job.first_k;
  uint32_t writing = 0, reading = 0;
  const auto advance = [](uint32_t& stage) {
    stage = stage == (Tile::kStages - 1) * Tile::kStageBytes ? 0 : stage + Tile::kStageBytes;
  };
#pragma unroll 1
  for (int k = -kAhead; k < job.depth; k += Tile::kDepth) {
    if (k >= 0) {
      await_copies<Tile::kStages - 2>();
      a.align(reading);
      b.align(reading);
      __syncthreads();  // after which the stage of the last turn is free too
    }

    if (k + kAhead < job.depth) {
      a.copy_next(writing, k_left - k - kAhead, p.end_of_a);
      b.copy_next(writing, k_left - k - kAhead, p.end_of_b);
    }
    commit_copies();
    advance(writing);

    if (k >= 0) {
      const char* const full =
          static_cast<const char*>(__cvta_shared_to_generic(address + reading));
      if (has_sums) sums.add(full, full + Tile::A::kBytes);
      advance(reading);
    }
  }
  __syncthreads();
}

// The usual epilogue of 16-bit inputs: C has their type, and there is no beta and no activation.
template <class Tile>
__device__ void store_plain(const Gemm& g, const Job<Tile>& job, char* shared,
                            const typename Tile::Sums& sums) {
  using T = typename Tile::T;
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  const auto place = [&](int row, int col) {
    return reinterpret_cast<T*>(shared) + row * Tile::kStagedPitch + col;
  };
  const auto stage = [&](auto bias_of) {
    sums.for_each_pair([&](int row, int col, float first, float second) {
      *reinterpret_cast<Pair*>(place(row, col)) = {T(fmaf(g.alpha, first, bias_of(col))),
                                                   T(fmaf(g.alpha, second, bias_of(col + 1)))};
    });
  };
  if (const T* const bias = static_cast<const T*>(g.bias.data)) {
    stage([&](int col) { return float(bias[job.left + min(col, job.cols - 1)]); });
  } else {
    stage([](int) { return 0.0f; });
  }
  __syncthreads();

  uint16_t* const c = static_cast<uint16_t*>(g.c.data) + g.c.offset(job.batch, job.top, job.left);
  store_unaligned_rows<Tile::kCols, Tile::kThreads>(c, g.c.row_step, job.rows, job.cols,
                                                    threadIdx.x, place);
}

// The epilogue for any C, and for the partial sums of split-K. It stages the sums in FP32.
template <class Tile>
__device__ void store_general(const Params& p, const Job<Tile>& job, char* shared,
                              const typename Tile::Sums& sums) {
  const Matrix& c = p.g.c;
  const auto staged = reinterpret_cast<float (*)[Tile::kStagedPitch]>(shared);
  sums.for_each([&](int row, int col, float sum) { staged[row][col] = sum; });
  __syncthreads();

  const auto for_each_inside = [&](auto visit) {
#pragma unroll 2
    for (int i = threadIdx.x; i < job.rows * Tile::kCols; i += Tile::kThreads) {
      const int row = i / Tile::kCols, col = i % Tile::kCols;
      if (col < job.cols) visit(job.top + row, job.left + col, staged[row][col]);
    }
  };
  if (p.splits.value > 1) {
    float* const matrix = p.partials + (job.split * c.batch + job.batch) * c.rows * c.cols;
    for_each_inside([&](int row, int col, float sum) { matrix[row * int(c.cols) + col] = sum; });
  } else {
    for_each_inside(
        [&](int row, int col, float sum) { p.g.finish(c.offset(job.batch, row, col), col, sum); });
  }
}

template <class Tile>
__device__ void multiply_tile(const Params& p) {
  extern __shared__ __align__(16) char shared[];
  const Job<Tile> job(p);
  typename Tile::Sums sums(Tile::warp_top(), Tile::warp_left());
  multiply_slices(p, job, shared, sums);

  if constexpr (!Tile::kIsFloat) {
    // launch.go must agree, because this takes half as much shared memory.
    const bool is_plain = p.g.beta == 0 && p.g.activation == Activation::kNone;
    if (is_plain && p.splits.value == 1 && p.g.c.element != Element::kF32) {
      return store_plain(p.g, job, shared, sums);
    }
  }
  store_general(p, job, shared, sums);
}
