// The kernels that have no tiles: a dot product for each element of C, and the sum of the splits.
#pragma once

#include "params.cuh"

constexpr int kDotThreads = 256;

// From one thread to a whole block share each element of C, and take turns along K. Nothing is
// reused but through the caches, which is enough if C is tiny or each matrix is.
template <class T>
__device__ void dot(const Params& p) {
  constexpr int kLoads = 8;  // of each operand, in flight at once
  const Gemm& g = p.g;
  const uint32_t lanes = 1u << p.log2_lanes, lane = threadIdx.x & (lanes - 1);
  uint32_t split = blockIdx.x;
  const uint32_t block = p.splits.divide(split);
  const uint32_t index = block * (kDotThreads >> p.log2_lanes) + (threadIdx.x >> p.log2_lanes);
  // A thread past the end repeats the last element, because the shuffles need every lane.
  const Place place(p, min(index, p.sums() - 1));

  const int first = split * p.split_depth + lane;
  const int end = min((split + 1) * p.split_depth, uint32_t(g.a.cols));
  const T* a = static_cast<const T*>(g.a.data) + g.a.offset(place.batch, place.row, first);
  const T* b = static_cast<const T*>(g.b.data) + g.b.offset(place.batch, first, place.col);
  const int64_t a_step = lanes * g.a.col_step, b_step = lanes * g.b.row_step;
  follow_previous_kernel();

  float sum = 0;
#pragma unroll 1
  for (int left = end - first; left > 0; left -= kLoads * lanes) {
    T from_a[kLoads], from_b[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i, a += a_step, b += b_step) {
      const bool inside = i * int(lanes) < left;
      from_a[i] = inside ? *a : T(0.0f);
      from_b[i] = inside ? *b : T(0.0f);
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) sum = fmaf(from_a[i], from_b[i], sum);
  }

  for (uint32_t distance = min(lanes, kWarp) / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0u, sum, distance);
  }
  if (lanes == kDotThreads) {
    __shared__ float of_warps[kDotThreads / kWarp];
    if (lane % kWarp == 0) of_warps[lane / kWarp] = sum;
    __syncthreads();
    sum = 0;
    for (float part : of_warps) sum += part;
  }

  if (lane != 0 || index >= p.sums()) return;
  if (p.splits.value > 1) {
    p.partials[split * p.sums() + index] = sum;
  } else {
    place.finish(g, sum);
  }
}

// A block finishes 32 neighbouring elements of C. Its warps take turns along the splits, and their
// sums are then added in the order of the warps, so the result is the same on every run.
__device__ inline void add_splits(const Params& p) {
  constexpr int kLoads = 8;
  __shared__ float of_warps[kWarp][kWarp];
  const uint32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  const uint32_t index = min(blockIdx.x * kWarp + lane, p.sums() - 1);
  const Place place(p, index);
  follow_previous_kernel();

  float sum = 0;
#pragma unroll 1
  for (uint32_t first = warp; first < p.splits.value; first += kLoads * warps) {
    float parts[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint32_t split = first + i * warps;
      parts[i] = split < p.splits.value ? p.partials[split * p.sums() + index] : 0;
    }
    for (float part : parts) sum += part;
  }
  of_warps[warp][lane] = sum;
  __syncthreads();

  if (warp != 0 || blockIdx.x * kWarp + lane >= p.sums()) return;
#pragma unroll 8
  for (uint32_t other = 1; other < warps; ++other) sum += of_warps[other][lane];
  place.finish(p.g, sum);
}
