// The sizes of one kernel, and the layout of its shared memory.
#pragma once

#include <cuda_fp8.h>

#include <type_traits>

constexpr int kWarp = 32;
constexpr int kVectorBytes = 16;

// A fragment is what one ldmatrix loads: 16 rows of A or columns of B, by one step along K.
constexpr int kFragmentSide = 16, kStepBytes = 32;
// One mma.sync makes 16×8 sums. Each quad of lanes holds two rows of them, which are 8 apart.
constexpr int kMmaCols = 8, kQuad = 4, kQuads = kWarp / kQuad;

enum class Layout { kNT, kNN, kTN };

template <class Input, Layout kLayout, int kTileRows, int kTileCols, int kTileDepthBytes,
          int kWarpsDown, int kWarpsAcross, int kStageCount>
struct Tiling {
  using T = Input;
  static constexpr bool kFP8 = std::is_same_v<T, __nv_fp8_e4m3>;
  // These say whether an operand is contiguous along K.
  static constexpr bool kAlongKInA = kLayout != Layout::kTN, kAlongKInB = kLayout == Layout::kNT;
  static_assert(!kFP8 || kLayout == Layout::kNT, "ldmatrix cannot transpose bytes");

  static constexpr int kRows = kTileRows, kCols = kTileCols;
  static constexpr int kThreads = kWarpsDown * kWarpsAcross * kWarp;
  static constexpr int kWarpRows = kRows / kWarpsDown, kWarpCols = kCols / kWarpsAcross;
  static constexpr int kFragmentsOfA = kWarpRows / kFragmentSide;
  static constexpr int kFragmentsOfB = kWarpCols / kFragmentSide;
  static constexpr int kMmasAcross = kWarpCols / kMmaCols;
  // A lane's share of its warp's sums.
  using Sums = float4[kFragmentsOfA][kMmasAcross];

  // A stage holds kDepth elements of K of A and then of B. For FP8, it then holds a scale for each
  // row and for each column.
  static constexpr int kStages = kStageCount;
  static constexpr int kDepth = kTileDepthBytes / sizeof(T), kSteps = kTileDepthBytes / kStepBytes;
  static constexpr int kOffsetOfB = kRows * kTileDepthBytes;
  static constexpr int kOffsetOfScales = kOffsetOfB + kCols * kTileDepthBytes;
  static constexpr int kStageBytes = kOffsetOfScales + (kFP8 ? (kRows + kCols) * sizeof(float) : 0);
  static constexpr int kSharedBytes = kStages * kStageBytes;

  // These return the corner of this thread's warp in the tile.
  static __device__ int warp_top() { return threadIdx.x / kWarp / kWarpsAcross * kWarpRows; }
  static __device__ int warp_left() { return threadIdx.x / kWarp % kWarpsAcross * kWarpCols; }
};
