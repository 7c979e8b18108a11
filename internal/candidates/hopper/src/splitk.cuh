// How the blocks of a cluster add up their splits of K.
//
// The blocks take turns to own a warp's part of the tile. The same warp of every block sends its
// sums to the owner, which has a staging area for each of them.
#pragma once

#include "tiling.cuh"

// Returns how many bytes the cluster's other blocks send to this one.
template <class T>
__device__ int incoming_bytes(const Params& p) {
  const int owned_warps = (T::kConsumerWarps + p.splits() - 1 - p.split()) >> p.log2_splits;
  return owned_warps * (p.splits() - 1) * sizeof(Staging<T>);
}

// Returns whether this block owns the warp's part. If so, the fragment then holds the whole sums.
// They are added in the order of the splits, so the result does not depend on who owns it.
template <class T>
__device__ bool add_splits(const Params& p, Shared<T>& shared, Fragment<T>& fragment) {
  constexpr int kVectors = T::kSums / 4;
  float* const sums = fragment.sums[0];
  const int owner = fragment.warp & (p.splits() - 1);
  // The owner has the areas of this warp and of its neighbours that other blocks own. Those include
  // staging[warp], which the epilogue can therefore reuse with no barrier.
  const auto slot = [&](int split, int vector) {
    auto& staging = shared.staging[fragment.warp - owner + split];
    return reinterpret_cast<float4*>(&staging) + vector * kWarp + lane();
  };
  const auto own = [&](int v) {
    return float4{sums[4 * v], sums[4 * v + 1], sums[4 * v + 2], sums[4 * v + 3]};
  };

  if (owner != p.split()) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      ptx::send(slot(p.split(), v), own(v), shared.exchanged, owner);
    }
    return false;
  }

#pragma unroll
  for (int v = 0; v < kVectors; ++v) *slot(owner, v) = own(v);
#pragma unroll
  for (int i = 0; i < T::kSums; ++i) sums[i] = 0;
  shared.exchanged.wait_for_cluster(0);
#pragma unroll 1
  for (int pair = 0; pair < p.splits(); pair += 2) {
#pragma unroll
    for (int i = 0; i < 2 * kVectors; ++i) {
      const float4 part = *slot(pair + i / kVectors, i % kVectors);
      float* const to = sums + i % kVectors * 4;
      to[0] += part.x, to[1] += part.y, to[2] += part.z, to[3] += part.w;
    }
  }
  return true;
}
