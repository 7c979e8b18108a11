// Kernels that read and write their operands where they lie, at any alignment.
//
//   tiled.cuh  tiles of C, on tensor cores or in FP32
//   dot.cuh    a dot product for each element of C
//
// Either can split K over the whole GPU. It then writes partial sums, and direct_add_splits
// follows.
#include "dot.cuh"
#include "tiled.cuh"

#define DOT_KERNEL(name, T)                                 \
  extern "C" __global__ void __launch_bounds__(kDotThreads) \
      name(const __grid_constant__ Params p) {              \
    dot<T>(p);                                              \
  }

// The arguments after stage_bytes are those of Tiling.
#define TILED_KERNEL(name, blocks_per_sm, stage_bytes, ...)                                  \
  extern "C" __global__ void __launch_bounds__(Tiling<__VA_ARGS__>::kThreads, blocks_per_sm) \
      name(const __grid_constant__ Params p) {                                               \
    static_assert(Tiling<__VA_ARGS__>::kStageBytes == stage_bytes, "tiles.go must agree");   \
    multiply_tile<Tiling<__VA_ARGS__>>(p);                                                   \
  }

extern "C" __global__ void __launch_bounds__(kWarp* kWarp)
    direct_add_splits(const __grid_constant__ Params p) {
  add_splits(p);
}

// The builder appends a DOT_KERNEL for each type, and a TILED_KERNEL for each kernel of tiles.go.
