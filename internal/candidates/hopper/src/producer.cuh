// The loads of the operands. The producer is the one thread that fills the ring of stages with TMA.
#pragma once

#include "tiling.cuh"

// The consumers ask the L2 cache for the block's first weights, one line for each thread. That
// starts the memory a few hundred nanoseconds before TMA can, which must first fetch its tensor
// maps. It need not wait for the previous kernel, because the cache stays coherent with whatever
// that still writes.
template <class T>
__device__ void prefetch_first_weights(const Params& p, int warp) {
  constexpr int kSlices = 2;  // more would hold up the loads of the scales
  if (warp * kWarp >= kSlices * T::kWeights) return;
  const Job job = job_at<T>(p, first_job_number(p));
  const int row = threadIdx.x / kSlices, slice = threadIdx.x % kSlices;
  if (row >= T::kWeights || job.first_weight + row >= p.weights || slice >= job.slices) return;
  ptx::prefetch(p.weights_data + job.batch * p.weights_batch_bytes +
                (job.first_weight + row) * p.weights_row_bytes +
                (job.first_slice + slice) * kSliceBytes);
}

template <class T>
class Producer {
 public:
  __device__ Producer(const Params& p, Shared<T>& shared)
      : p_(p), shared_(shared), ring_{Shared<T>::stages()} {}

  __device__ void run() {
    // Constant weights are loaded while the previous kernel is still running. They fill only half
    // of the ring, because the first tokens must queue behind them. Their bytes may reach a barrier
    // before they are expected, because its phase cannot end until this thread arrives.
    int loaded = 0;
    if (p_.weights_constant) {
      const Job job = job_at<T>(p_, first_job_number(p_));
#pragma unroll 1
      for (; loaded < min(job.slices, ring_.stages / 2); ++loaded) {
        load_weights(job, loaded, loaded);
      }
    }
    ptx::follow_previous_kernel();

    for_each_job<T>(p_, [&](const Job& job) {
#pragma unroll 1
      for (int slice = 0; slice < job.slices; ++slice, ring_.advance()) {
        wait_until_empty();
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
    const int3 at = {(job.first_slice + slice) * kSliceBytes, job.first_weight,
                     p_.weights_batched ? job.batch : 0};
    load(shared_.stage(stage).weights, p_.weights_map, at, Multicast::kWeights, stage,
         p_.weights_read_once);
  }

  __device__ void load_tokens(const Job& job, int slice, int stage) {
    const int3 at = {(job.first_slice + slice) * kSliceBytes, job.first_token,
                     p_.tokens_batched ? job.batch : 0};
    load(shared_.stage(stage).tokens, p_.tokens_map, at, Multicast::kTokens, stage, false);
  }

  // Starts to copy one slice of an operand's tile. Under multicast, each block copies half of it to
  // both.
  template <int kRows>
  __device__ void load(uint8_t (&tile)[kRows][kSliceBytes], const TensorMap& map, int3 at,
                       Multicast operand, int stage, bool is_read_once) {
    if (!T::kSwapped && p_.multicast == operand) {
      const int top = ptx::block_rank() * kRows / 2;
      ptx::multicast_box(tile[top], map, {at.x, at.y + top, at.z}, shared_.full[stage]);
    } else if (is_read_once) {
      ptx::stream_box(tile, map, at, shared_.full[stage]);
    } else {
      ptx::load_box(tile, map, at, shared_.full[stage]);
    }
  }

  const Params& p_;
  Shared<T>& shared_;
  Ring ring_;
};
