// Which tiles a block computes. All of its warps work that out alike, so they need not tell each
// other.
#pragma once

#include "tiling.cuh"

// One block's part of a job. Under multicast, the tile may lie wholly outside C.
struct Job {
  // Groups are numbered as a batch is. An operand that they all share ignores this number.
  int batch;
  int first_token, first_output, first_slice, slices;
  // In a grouped GEMM, these are the group's rows: its tokens, or its part of K.
  int first_row, end_row;
  // If A is interleaved, the slices start this many elements before K does, where A is aligned.
  int lead;

  // If groups divide K, a job's slices end where its group does. So its first slice starts this
  // many rows too early, and those rows must be cleared.
  __device__ int foreign_rows() const { return slices * kSliceRows - (end_row - first_row); }
};

// Returns the row of B that is one of a job's weights. It may lie past the end of B. A row of the
// gate that lies past the gate's end is harmless too, because its output is never stored.
template <class T>
__device__ int row_of_weight(const Params& p, const Job& job, unsigned weight) {
  if constexpr (!T::kGated) return job.first_output + weight;
  const int run = weight / T::kRunWeights;
  return job.first_output + run / 2 * T::kRunWeights + weight % T::kRunWeights +
         run % 2 * p.outputs;
}

// Returns which of C's matrices a job writes.
template <class T>
__device__ int matrix_of_c(const Job& job) {
  return T::kGroupsDivideTokens ? 0 : job.batch;
}

// Returns the first token that a job must not write. Those from there on are outside C, or belong
// to other groups.
template <class T>
__device__ int end_token_of(const Params& p, const Job& job) {
  return T::kGroupsDivideTokens ? job.end_row : p.tokens;
}

// One warp reads the groups' ends. The previous kernel may have written them.
template <class T>
__device__ void read_groups(const Params& p, Shared<T>& shared) {
  ptx::follow_previous_kernel();
  // Blocks that share their weights take two tiles of tokens at a time.
  shared.groups().template fill<T::kTokens>(p.groups, p.multicast == Multicast::kWeights ? 1 : 0);
}

// Returns a job by its number. If groups divide the tokens, all the lanes of a warp must call it.
template <class T>
__device__ Job job_at(const Params& p, Shared<T>& shared, uint32_t number) {
  int3 place;
  if constexpr (T::kGroupsDivideTokens) {
    place = p.order.place_of(number, shared.groups(), p.groups.count);
  } else {
    place = p.order.place_of(number);
  }
  auto [weight_tile, token_tile, batch] = place;
  if (p.multicast == Multicast::kTokens) weight_tile = 2 * weight_tile + ptx::block_rank();
  if (p.multicast == Multicast::kWeights) token_tile = 2 * token_tile + ptx::block_rank();

  const int first_slice = (p.slices * p.split()) >> p.log2_splits;
  const int end_slice = (p.slices * (p.split() + 1)) >> p.log2_splits;
  Job job = {batch, token_tile * T::kTokens, weight_tile * T::kOutputs, first_slice,
             end_slice - first_slice};

  if constexpr (T::kGrouped) {
    job.first_row = shared.groups().first_row(batch);
    job.end_row = shared.groups().first_row(batch + 1);
  }
  if constexpr (T::kGroupsDivideTokens) job.first_token += job.first_row;
  if constexpr (T::kGroupsDivideK) {
    // An empty group has one slice too, which is all cleared, so that its C is written.
    job.slices = max((job.end_row - job.first_row + kSliceRows - 1) / kSliceRows, 1);
  }
  if constexpr (T::kInterleaved) {
    job.lead = batch * p.interleaved.step & (p.interleaved.count - 1);
    job.slices = (job.lead + p.interleaved.depth + kSliceRows - 1) / kSliceRows;
  }
  return job;
}

__device__ inline uint32_t first_job_number(const Params& p) {
  return blockIdx.x >> p.log2_cluster_size();
}

// Calls run for each of the block's jobs. Under split-K it has at most one. It has at least one,
// unless groups divide the tokens: the grid is then large enough for any routing.
template <class T, class Run>
__device__ void for_each_job(const Params& p, Shared<T>& shared, Run run) {
  uint32_t number = first_job_number(p), jobs = p.order.jobs;
  if constexpr (T::kGroupsDivideTokens) {
    jobs = shared.groups().first_tile(p.groups.count) * p.order.matrix_jobs.value;
    if (number >= jobs) return;
  }
#pragma unroll 1
  do {
    run(job_at(p, shared, number));
    number += gridDim.x >> p.log2_cluster_size();
  } while (number < jobs);
}
