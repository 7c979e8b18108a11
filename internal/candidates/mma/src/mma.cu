// The grouped GEMM on the tensor cores of compute capability 8.0 and later, through mma.sync.
//
// A block computes one tile of one group's C. The host never reads the groups' ends, so it launches
// enough blocks for any routing. Each block reads the ends and finds its tile, or exits if the
// routing has fewer tiles. Blocks are not persistent, because the GPU's own scheduler then balances
// the tiles of a weight gradient, whose depths differ from group to group.
#include "epilogue.cuh"
#include "mainloop.cuh"
#include "parts.cuh"

template <class Tile>
__device__ void multiply(const GroupedGemm& p) {
  // The table of groups, the stages and the epilogue use this memory one after another.
  extern __shared__ __align__(128) char shared[];
  static_assert(sizeof(GroupTable) <= Tile::kSharedBytes);

  GroupTable& table = *reinterpret_cast<GroupTable*>(shared);
  if (threadIdx.x < kWarp) table.fill<Tile::kRows>(p.groups);
  __syncthreads();
  if (blockIdx.x >= p.count_tiles<Tile::kRows, Tile::kCols>(table)) return;
  const GroupTile tile = p.find_tile<Tile::kRows, Tile::kCols>(table, blockIdx.x);
  __syncthreads();

  const ScaledGemm part = p.part<typename Tile::T>(tile);
  typename Tile::Sums sums = {};
  Mainloop<Tile>(part, tile.top, tile.left, shared).run(sums);
  Epilogue<Tile>(part, tile.top, tile.left, shared).store(sums);
}

// The arguments after the launch's sizes are those of Tiling.
#define MMA_KERNEL(name, threads, shared_bytes, ...)                                \
  extern "C" __global__ void __launch_bounds__(threads)                             \
      name(const __grid_constant__ GroupedGemm p) {                                 \
    using Tile = Tiling<__VA_ARGS__>;                                               \
    static_assert(Tile::kThreads == threads && Tile::kSharedBytes == shared_bytes); \
    multiply<Tile>(p);                                                              \
  }

// The builder appends an MMA_KERNEL for each kernel of the table in tiles.go.
