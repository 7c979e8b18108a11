// The fallback kernels for grouped shapes. A block finds the group that its tile belongs to, and
// then computes the tile as a part of that group's dense GEMM.
//
// The grid is sized for the routing that has the most tiles, so some blocks may have none. If that
// is more blocks than a grid can have, each block takes several tiles.
#include "parts.cuh"
#include "tile.cuh"

namespace {

constexpr int kWarp = 32;

// With groups, the large tile would spill registers if it left room for a second block on the SM.
template <int kTile>
constexpr int kGroupedBlocksPerSM = kTile < 128 ? kBlocksPerSM : 1;

struct OneTile {
  int64_t index;

  __device__ int64_t first() const { return index; }
  __device__ int64_t after(int64_t) const { return INT64_MAX; }
};

template <class T, int kTile, int kDepth>
__device__ void multiply_groups(const GroupedGemm& p) {
  __shared__ GroupTable table;
  // finish() takes the GEMM by address. A copy in shared memory avoids one on every thread's stack.
  __shared__ GemmOf<T> part;
  __shared__ OneTile in_part;

  if (threadIdx.x < kWarp) table.fill<kTile>(p.groups);
  __syncthreads();

  for (int64_t i = blockIdx.x; i < p.count_tiles<kTile, kTile>(table); i += gridDim.x) {
    const GroupTile tile = p.find_tile<kTile, kTile>(table, i);
    if (threadIdx.x == 0) {
      part = p.part<T>(tile);
      in_part.index = tile.top / kTile * ceil_div(part.b.cols, kTile) + tile.left / kTile;
    }
    __syncthreads();
    multiply<T, kTile, kDepth>(part, in_part);
    __syncthreads();  // the epilogue reads the part, which the next tile replaces
  }
}

}  // namespace

#define SIMT_GROUPED_KERNEL(name, T, tile, depth)                                   \
  extern "C" __global__ void __launch_bounds__(kThreads, kGroupedBlocksPerSM<tile>) \
      simt_grouped_##name##_##tile(const GroupedGemm p) {                           \
    multiply_groups<T, tile, depth>(p);                                             \
  }

SIMT_FOR_EACH_KERNEL(SIMT_GROUPED_KERNEL)
