// The PTX instructions of our kernels for compute capability 8.0 and later.
// An address in shared memory is a 32-bit integer.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

__device__ inline uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ inline uint4 load_shared(uint32_t from) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(from)
               : "memory");
  return v;
}

__device__ inline void store_shared(uint32_t to, uint4 v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z),
               "r"(v.w)
               : "memory");
}

// Starts to write 16 bytes: the given number from an aligned address, and then zeros. It bypasses
// L1.
__device__ inline void copy_bytes(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(bytes)
               : "memory");
}

// Starts to copy 16 bytes. If the source is not inside its matrix, it reads nothing and writes
// zeros.
__device__ inline void copy_vector(uint32_t to, const void* from, bool inside) {
  copy_bytes(to, from, inside ? 16 : 0);
}

// Is like copy_vector(), but copies one float through L1.
__device__ inline void copy_float(uint32_t to, const float* from, bool inside) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(inside ? 4 : 0)
               : "memory");
}

// Makes a batch of the copies that this thread has started since the last call.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's batches of copies, except for the kPending latest.
template <int kPending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Stores 16 bytes to global memory. nvcc splits the epilogue's plain assignment into four stores.
__device__ inline void store_vector(void* to, uint4 v) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z),
               "r"(v.w)
               : "memory");
}

// Loads four 8×8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i
// / 8.
template <bool kTranspose>
__device__ uint4 load_matrices(uint32_t row) {
  uint4 m;
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  }
  return m;
}

#define MMA_SYNC(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)               \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

// Adds the product of 16×16 elements of A and 16×8 of B to 16×8 sums. Lane i holds the columns
// i % 4 · 2 and the next: x and y are in row i / 4, and z and w are eight rows below.
template <class T>
__device__ void mma(float4& sums, uint4 a, uint2 b) {
  if constexpr (std::is_same_v<T, __half>) {
    MMA_SYNC("f16");
  } else {
    MMA_SYNC("bf16");
  }
}
