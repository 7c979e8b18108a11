// Thin wrappers of the PTX instructions that the kernel needs. Each is named for what it does, and
// the PTX manual has the details under the instruction's name.
#pragma once

#include <cstdint>

// A CUtensorMap, which tells the tensor memory accelerator (TMA) how to copy boxes of a tensor.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

namespace ptx {

__device__ inline uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ inline uint32_t dynamic_shared_bytes() {
  uint32_t bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

// Under programmatic dependent launch (PDL), the previous kernel may be running until this returns.
// The next kernel may then start.
__device__ inline void follow_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
}

// Returns true in one lane of the warp, which is always the same. The compiler then knows that one
// thread runs alone, and can use the uniform registers for it.
__device__ inline bool elect_lane() {
  int is_elected;
  asm volatile(
      "{\n.reg .pred elected;\nelect.sync _|elected, 0xffffffff;\nselp.b32 %0, 1, 0, elected;\n}"
      : "=r"(is_elected));
  return is_elected;
}

// Waits until kThreads threads have come to one of the block's named barriers.
template <int kName, int kThreads>
__device__ void sync() {
  asm volatile("bar.sync %0, %1;" ::"n"(kName), "n"(kThreads) : "memory");
}

// Like sync, but does not wait for the other threads.
template <int kName, int kThreads>
__device__ void arrive() {
  asm volatile("bar.arrive %0, %1;" ::"n"(kName), "n"(kThreads) : "memory");
}

// A warpgroup gives up registers, so that another can take them.
template <int kRegisters>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Clusters.

// Returns the block's number in its cluster. A launch without clusters has clusters of one block.
__device__ inline int block_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Returns the address of the same shared memory in one block of the cluster.
__device__ inline uint32_t address_in_block(const void* pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// A warp arrives at the cluster's barrier. That makes no earlier write visible.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// An mbarrier. A phase ends when the expected threads have arrived and the expected bytes have been
// copied, and the next phase then begins.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  // Makes this thread's calls of init visible to TMA and to the cluster's other blocks.
  static __device__ void publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Arrives at a barrier in any block of the cluster. Its address comes from address_in_block.
  static __device__ void arrive_at(uint32_t address) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Arrives once this thread's calls of copy_async have finished.
  __device__ void arrive_after_async_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  // Reports whether the phase with the given parity has ended, and does not wait.
  __device__ bool test(int parity) {
    int has_ended;
    asm volatile(
        "{\n"
        ".reg .pred ended;\n"
        "mbarrier.test_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
        "selp.b32 %0, 1, 0, ended;\n"
        "}"
        : "=r"(has_ended)
        : "r"(address()), "r"(parity)
        : "memory");
    return has_ended;
  }

  // Waits for the end of the phase with the given parity. For a new barrier, parity 1 has ended.
  __device__ void wait(int parity) {
    asm volatile(
        "{\n"
        ".reg .pred ended;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra retry;\n"
        "}" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  // Like wait, and also acquires what the cluster's other blocks have sent.
  __device__ void wait_for_cluster(int parity) {
    asm volatile(
        "{\n"
        ".reg .pred ended;\n"
        "retry: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra retry;\n"
        "}" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  __device__ uint32_t address() const { return shared_address(this); }

 private:
  uint64_t state_;
};

// Copies.

// Starts to write to shared memory in one block of the cluster, whose barrier counts the bytes.
__device__ inline void send(float4* to, float4 v, Barrier& barrier, int rank) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
      :
      : "r"(address_in_block(to, rank)), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w),
        "r"(address_in_block(&barrier, rank))
      : "memory");
}

__device__ inline void copy_async(float* to_shared, const float* from_global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to_shared)),
               "l"(__cvta_generic_to_global(from_global))
               : "memory");
}

__device__ inline void copy_async(uint4* to_shared, const uint4* from_global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to_shared)),
               "l"(__cvta_generic_to_global(from_global))
               : "memory");
}

__device__ inline void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ inline void prefetch(const uint8_t* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

__device__ inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// The operands that every form of load_box has, and the start of its instruction.
#define LOAD_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define BOX_OPERANDS " [%0], [%1, {%2, %3, %4}], [%5]"
#define BOX_INPUTS \
  "r"(shared_address(to)), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier.address())

// Starts to copy the box at (column, row, matrix) to shared memory. Whatever lies outside the
// tensor is read as zeros, and the barrier counts those bytes too.
//
// It must have no cache hint, not even evict_normal. Requests that have one are not merged with
// those of other SMs for the same data, and the L2 cache then limits a large GEMM.
__device__ inline void load_box(void* to, const TensorMap& map, int3 at, Barrier& barrier) {
  asm volatile(LOAD_BOX BOX_OPERANDS ";" ::BOX_INPUTS : "memory");
}

// Like load_box, for data that nothing will read again. The L2 cache evicts it first.
__device__ inline void stream_box(void* to, const TensorMap& map, int3 at, Barrier& barrier) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile(LOAD_BOX ".L2::cache_hint" BOX_OPERANDS ", %6;" ::BOX_INPUTS, "l"(policy)
               : "memory");
}

// Like load_box, but both blocks of a cluster of two get the box, and count it in their barriers.
__device__ inline void multicast_box(void* to, const TensorMap& map, int3 at, Barrier& barrier) {
  constexpr uint16_t kBothBlocks = 0b11;
  asm volatile(LOAD_BOX ".multicast::cluster" BOX_OPERANDS ", %6;" ::BOX_INPUTS, "h"(kBothBlocks)
               : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and WGMMA.
__device__ inline void fence_for_tma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts to copy a box from shared memory. Whatever lies outside the tensor is dropped.
__device__ inline void store_box(const TensorMap& map, int3 at, const void* from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(from))
      : "memory");
}

// Commits this thread's calls of store_box, and waits until they have read their shared memory.
__device__ inline void flush_stored_boxes() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// A warp stores four 8×8 matrices of 16-bit elements. Each lane gives the address of one row, and
// holds two elements of each matrix.
__device__ inline void store_matrices(void* row, const uint32_t (&pairs)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
      : "memory");
}

// The same for two matrices, each of which is transposed on the way.
__device__ inline void store_matrices(void* row, const uint32_t (&pairs)[2]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
               :
               : "r"(shared_address(row)), "r"(pairs[0]), "r"(pairs[1])
               : "memory");
}

// These are the inverses of store_matrices.
__device__ inline void load_matrices(const void* row, uint32_t (&pairs)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline void load_matrices(const void* row, uint32_t (&pairs)[2]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(pairs[0]), "=r"(pairs[1])
               : "r"(shared_address(row))
               : "memory");
}

// Warpgroup matrix multiplication (WGMMA). The instruction itself is in wgmma.cuh.

// Describes a matrix in shared memory whose rows are 128 bytes of K, as TMA's 128-byte swizzle
// leaves them.
struct MatrixDescriptor {
  static constexpr int kUnit = 16;  // bytes
  uint32_t start;

  static __device__ MatrixDescriptor of(const void* matrix) {
    constexpr uint32_t kWithinBlock = 0x3ffff;
    return {(shared_address(matrix) & kWithinBlock) / kUnit};
  }

  __device__ MatrixDescriptor plus(uint32_t bytes) const { return {start + bytes / kUnit}; }

  __device__ uint64_t bits() const {
    constexpr uint64_t kEightRowStride = (8 * 128ull / kUnit) << 32, kSwizzle128 = 1ull << 62;
    return start | kEightRowStride | kSwizzle128;
  }

  // Describes a transposed matrix, whose rows are each one step of K. It lies in boxes that are 128
  // bytes wide, and box_bytes apart.
  __device__ uint64_t transposed_bits(uint32_t box_bytes) const {
    return bits() | box_bytes / kUnit << 16;
  }
};

// Keeps the compiler from moving a use of WGMMA's registers across this point.
template <int kCount>
__device__ void pin(float (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

__device__ inline void begin_wgmma_group() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void end_wgmma_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most kRunning of the warpgroup's groups are unfinished.
template <int kRunning>
__device__ void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
}

}  // namespace ptx
