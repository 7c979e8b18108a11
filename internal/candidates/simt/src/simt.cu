// The fallback kernels for every shape that is not grouped. Blocks stride over a flat list of tiles
// with 64-bit indices, so no dimension meets a grid limit.
#include "tile.cuh"

namespace {

struct StridedTiles {
  __device__ int64_t first() const { return blockIdx.x; }
  __device__ int64_t after(int64_t tile) const { return tile + gridDim.x; }
};

}  // namespace

// finish() takes the GEMM by address. A copy in shared memory avoids one on every thread's stack.
#define SIMT_KERNEL(name, T, tile, depth)                              \
  extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSM) \
      simt_##name##_##tile(GemmOf<T> g) {                              \
    __shared__ GemmOf<T> shared;                                       \
    if (threadIdx.x == 0) shared = g;                                  \
    __syncthreads();                                                   \
    multiply<T, tile, depth>(shared, StridedTiles{});                  \
  }

SIMT_FOR_EACH_KERNEL(SIMT_KERNEL)
