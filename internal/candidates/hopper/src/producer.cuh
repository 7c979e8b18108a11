// The loads of the operands. The producer is the one thread that fills the ring of stages with TMA.
#pragma once

#include "jobs.cuh"

// The consumers ask the L2 cache for the block's first weights, one line for each thread. That
// starts the memory a few hundred nanoseconds before TMA can, which must first fetch its tensor
// maps. It need not wait for the previous kernel, because the cache stays coherent with whatever
// that still writes.
template <class T>
__device__ void prefetch_first_weights(const Params& p, Shared<T>& shared, int warp) {
  constexpr int kSlices = 2;  // more would hold up the loads of the scales
  if (warp * kWarp >= kSlices * T::kWeights) return;
  const Job job = job_at(p, shared, first_job_number(p));
  const int weight = threadIdx.x / kSlices, slice = threadIdx.x % kSlices;
  const int row = row_of_weight<T>(p, job, weight);
  if (weight >= T::kWeights || row >= p.weights || slice >= job.slices) return;
  ptx::prefetch(p.weights_data + job.batch * p.weights_batch_bytes + row * p.weights_row_bytes +
                (job.first_slice + slice) * kSliceBytes);
}

template <class T>
class Producer {
 public:
  __device__ Producer(const Params& p, Shared<T>& shared)
      : p_(p), shared_(shared), ring_{Shared<T>::stages()} {}

  // It takes a whole warp to find a job's group. Without groups, one lane alone is faster.
  static constexpr bool kNeedsWarp = T::kGroupsDivideTokens;

  __device__ void run() {
    // Constant weights are loaded while the previous kernel is still running. They fill only half
    // of the ring, because the first tokens must queue behind them. Their bytes may reach a barrier
    // before they are expected, because its phase cannot end until this thread arrives.
    // A grouped GEMM does not know which weights it needs until that kernel has ended.
    int loaded = 0;
    if (!T::kGrouped && p_.weights_constant) {
      const Job job = job_at(p_, shared_, first_job_number(p_));
#pragma unroll 1
      for (; loaded < min(job.slices, ring_.stages / 2); ++loaded) {
        load_weights(job, loaded, loaded);
      }
    }
    ptx::follow_previous_kernel();

    for_each_job(p_, shared_, [&](const Job& job) {
#pragma unroll 1
      for (int slice = 0; slice < job.slices; ++slice, ring_.advance()) {
        wait_until_empty();
        if (kNeedsWarp && !ptx::elect_lane()) continue;
        shared_.full[ring_.index].arrive_and_expect(sizeof(Stage<T>));
        load_tokens(job, slice, ring_.index);
        if (slice >= loaded) load_weights(job, slice, ring_.index);
      }
      loaded = 0;
    });

    // The other block's consumers arrive at this block's barriers, so it must outlive their reads.
    if (p_.sharers() > 1) {
#pragma unroll 1
      for (int i = 0; i < ring_.stages; ++i, ring_.advance()) wait_until_empty();
    }
  }

 private:
  __device__ void wait_until_empty() { shared_.empty[ring_.index].wait(ring_.parity ^ 1); }

  __device__ void load_weights(const Job& job, int slice, int stage) {
    const int3 at = {start_of<T::kWeightsTransposed>(job, slice), job.first_output,
                     p_.weights_batched ? job.batch : 0};
    const bool is_read_once =
        T::kGroupsDivideTokens ? job.end_row - job.first_row <= T::kTokens : p_.weights_read_once;
    if constexpr (T::kGated) {
      load_runs(job, at, stage, is_read_once);
    } else {
      load<T::kWeightsTransposed>(shared_.stage(stage).weights, p_.weights_map, at,
                                  Multicast::kWeights, stage, is_read_once);
    }
  }

  // Starts to copy one slice of gated weights, a box for each run. Under multicast there are two
  // runs, and each block copies one to both.
  __device__ void load_runs(const Job& job, int3 at, int stage, bool is_read_once) {
    auto& tile = shared_.stage(stage).weights;
    if (!T::kSwapped && p_.multicast == Multicast::kWeights) {
      const int top = ptx::block_rank() * T::kRunWeights;
      at.y = row_of_weight<T>(p_, job, top);
      ptx::multicast_box(tile[top], p_.weights_map, at, shared_.full[stage]);
      return;
    }
#pragma unroll
    for (int top = 0; top < T::kWeights; top += T::kRunWeights) {
      at.y = row_of_weight<T>(p_, job, top);
      copy_box(tile[top], p_.weights_map, at, stage, is_read_once);
    }
  }

  __device__ void load_tokens(const Job& job, int slice, int stage) {
    const int3 at = {start_of<T::kTokensTransposed>(job, slice), job.first_token,
                     p_.tokens_batched ? job.batch : 0};
    load<T::kTokensTransposed>(shared_.stage(stage).tokens, p_.tokens_map, at, Multicast::kTokens,
                               stage, false);
  }

  // Returns where a slice starts along K: in bytes, or in rows if the operand is transposed.
  template <bool kTransposed>
  __device__ int start_of(const Job& job, int slice) const {
    if constexpr (T::kInterleaved) {
      const int k = slice * kSliceRows - job.lead;
      return kTransposed ? k : (job.batch * p_.interleaved.step + k) * int(sizeof(uint16_t));
    }
    if constexpr (T::kGroupsDivideK) return job.first_row - job.foreign_rows() + slice * kSliceRows;
    return (job.first_slice + slice) * (kTransposed ? kSliceRows : kSliceBytes);
  }

  // Starts to copy one slice of an operand's tile, whose place along K is at.x. Under multicast,
  // each block copies half of it to both. A transposed operand is never multicast.
  template <bool kTransposed, int kRows>
  __device__ void load(uint8_t (&tile)[kRows][kSliceBytes], const TensorMap& map, int3 at,
                       Multicast operand, int stage, bool is_read_once) {
    if constexpr (kTransposed) {
      constexpr int kElementBytes = 2;
#pragma unroll
      for (int top = 0; top < kRows; top += kSliceRows) {
        copy_box(tile[top], map, {(at.y + top) * kElementBytes, at.x, at.z}, stage, is_read_once);
      }
    } else if (!T::kSwapped && p_.multicast == operand) {
      const int top = ptx::block_rank() * kRows / 2;
      ptx::multicast_box(tile[top], map, {at.x, at.y + top, at.z}, shared_.full[stage]);
    } else {
      copy_box(tile, map, at, stage, is_read_once);
    }
  }

  __device__ void copy_box(void* to, const TensorMap& map, int3 at, int stage, bool is_read_once) {
    if (is_read_once) {
      ptx::stream_box(to, map, at, shared_.full[stage]);
    } else {
      ptx::load_box(to, map, at, shared_.full[stage]);
    }
  }

  const Params& p_;
  Shared<T>& shared_;
  Ring ring_;
};
