// A GEMM for Hopper, in the layout of a linear layer. "Tokens" are the rows of A and "weights" are
// the rows of B, and both are contiguous along K.
//
// A block computes a tile of C, and its warps have three roles:
//
//   the producer    copies slices of K into a ring of stages in shared memory, with TMA
//   the scale warp  copies the scales into the same stages, and the bias for the epilogue
//   the consumers   multiply the slices with WGMMA, and store the results
//
// The blocks are persistent: the loading warps move on to the next tile while the consumers store
// this one.
//
// A cluster does one of two things. With few tiles, its blocks split K, and add their sums through
// each other's shared memory. With many, its two blocks compute neighbouring tiles, and share the
// operand that those have in common.
//
// In a grouped GEMM, each block first reads the groups' ends into a table, and jobs.cuh finds its
// tiles there. The gradients of such a GEMM have transposed operands, which WGMMA can read if they
// have 16 bits.
//
// For SwiGLU, half of a tile's weights come from the gate and half from the up projection, so the
// two meet in a consumer's registers.
#include "epilogue.cuh"
#include "mainloop.cuh"
#include "producer.cuh"
#include "scales.cuh"
#include "splitk.cuh"

namespace {

// With three warpgroups, every thread starts with 168 registers. These add up to the same total.
constexpr int kLoaderRegisters = 56, kConsumerRegisters = 224;

// The instruction that initializes a barrier is uniform, so a warp's lanes cannot do several at
// once. The loading warps take turns instead.
template <class T>
__device__ void init_barriers(const Params& p, Shared<T>& shared, int turn) {
  if (!ptx::elect_lane()) return;
#pragma unroll 1
  for (int stage = turn; stage < Shared<T>::stages(); stage += T::kLoadingWarps) {
    // The producer arrives for TMA, and each lane of the scale warp for the scales.
    shared.full[stage].init(1 + (T::kScaled ? kWarp : 0));
    shared.empty[stage].init(T::kConsumerWarps * p.sharers());
  }
  if (turn == T::kLoadingWarps - 1) {
    shared.terms_full.init(kWarp);
    shared.terms_empty.init(T::kConsumers);
    shared.exchanged.init(1);
    shared.exchanged.arrive_and_expect(incoming_bytes<T>(p));
  }
  ptx::Barrier::publish();
}

// A block may touch another's shared memory only while that block is running. Every thread arrives
// once at the cluster's barrier, which so shows that all blocks have initialized their barriers.
// Only those who touch another block wait for it, and no block ends before it has all it is sent:
//
//   who                            sends                      the other block waits for it
//   a consumer, under split-K      sums                       in add_splits
//   a consumer, under multicast    its release of a stage     at the end of Producer::run
//   the producer, under multicast  half of an operand's tile  in the main loop
__device__ inline bool is_clustered(const Params& p) { return p.log2_cluster_size() > 0; }

template <class T>
__device__ void multiply_job(const Params& p, Shared<T>& shared, StageReader<T>& reader,
                             const Job& job, Fragment<T>& fragment) {
  MainLoop<T> loop(p, shared, reader, fragment);
  if constexpr (T::kInterleaved) {
    const int whole_slices = job.slices - 1;
    keep_tokens(shared, reader, job.lead, kSliceRows);
    loop.run(whole_slices);
    keep_tokens(shared, reader, 0, job.lead + p.interleaved.depth - whole_slices * kSliceRows);
    loop.run(1);
  } else {
    if (T::kGroupsDivideK && job.foreign_rows() > 0) {
      clear_first_rows(shared, reader, job.foreign_rows());
    }
    loop.run(job.slices);
  }
}

template <class T>
__device__ void run_consumer(const Params& p, Shared<T>& shared, unsigned warp) {
  if constexpr (!T::kGrouped && !T::kInterleaved) prefetch_first_weights(p, shared, warp);
  __syncwarp();
  if (is_clustered(p)) ptx::cluster_arrive();
  if constexpr (T::kGrouped) {
    if (warp == 0) read_groups(p, shared);
  }
  ptx::sync<kEveryWarp, T::kThreads>();
  if constexpr (T::kMovesRegisters) ptx::grow_registers<kConsumerRegisters>();
  if (is_clustered(p)) ptx::cluster_wait();
  ptx::follow_previous_kernel();

  StageReader<T> reader(p, shared);
  int job_parity = 0;
  for_each_job(p, shared, [&](const Job& job) {
    Fragment<T> fragment{warp};
    multiply_job(p, shared, reader, job, fragment);
    if constexpr (T::kMaxSplits > 1) {
      if (p.splits() > 1 && !add_splits(p, shared, fragment)) return;
    }

    shared.terms_full.wait(job_parity);
    if (p.has_terms) apply_terms(shared, fragment);
    shared.terms_empty.arrive();
    job_parity ^= 1;
    store_sums(p, shared, job, fragment);
  });
  ptx::flush_stored_boxes();
}

// The loading warps wait only for each other before they start, and for any table of groups.
template <class T>
__device__ void run_loader(const Params& p, Shared<T>& shared, int warp) {
  constexpr int kProducerWarp = 0, kScaleWarp = 1;
  if (warp == kProducerWarp && ptx::elect_lane()) {
    ptx::prefetch(p.tokens_map);
    ptx::prefetch(p.weights_map);
    if (p.c_mapped) ptx::prefetch(p.c_map);
  }
  init_barriers(p, shared, warp);
  __syncwarp();
  ptx::sync<kLoadingWarps, T::kLoadingWarps * kWarp>();
  if constexpr (!T::kGrouped) ptx::arrive<kEveryWarp, T::kThreads>();
  if (is_clustered(p)) ptx::cluster_arrive();
  if constexpr (T::kGrouped) ptx::sync<kEveryWarp, T::kThreads>();
  if constexpr (T::kMovesRegisters) ptx::shrink_registers<kLoaderRegisters>();

  if (warp == kProducerWarp) {
    if (p.sharers() > 1) ptx::cluster_wait();
    if (Producer<T>::kNeedsWarp || ptx::elect_lane()) Producer<T>(p, shared).run();
  } else if (warp == kScaleWarp) {
    load_scales_and_biases(p, shared);
  }
}

template <class T>
__device__ void multiply(const Params& p) {
  extern __shared__ __align__(1024) uint8_t memory[];
  // The compiler would otherwise read this address from a special register again and again.
  const uint32_t address = uniform(ptx::shared_address(memory));
  Shared<T>& shared = *static_cast<Shared<T>*>(__cvta_shared_to_generic(address));

  const int warp = uniform(threadIdx.x / kWarp);
  if (warp < T::kConsumerWarps) {
    run_consumer(p, shared, warp);
  } else {
    run_loader(p, shared, warp - T::kConsumerWarps);
  }
}

}  // namespace

// The arguments after max_splits are those of Tile.
#define HOPPER_KERNEL(name, max_splits, ...)                                           \
  extern "C" __global__ void __launch_bounds__(Tile<__VA_ARGS__>::kThreads,            \
                                               Tile<__VA_ARGS__>::kBlocksPerSM)        \
      name(const __grid_constant__ Params p) {                                         \
    static_assert(Tile<__VA_ARGS__>::kMaxSplits == max_splits, "tiles.go must agree"); \
    multiply<Tile<__VA_ARGS__>>(p);                                                    \
  }
