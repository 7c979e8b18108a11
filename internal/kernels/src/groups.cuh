// How a block of a grouped GEMM finds out which rows each group has. groups.go mirrors Groups.
#pragma once

#include <cstdint>

constexpr int kMaxGroups = 1024;

// The groups as the caller gave them. Their ends may have any values.
struct Groups {
  const int32_t* ends;
  int32_t count;
  int32_t rows;  // that the groups divide
};

// The groups as a block keeps them in shared memory. A tile is some rows of a single group.
class GroupTable {
 public:
  // Reads the groups, and counts their tiles of 2^log2_factor·kTileRows rows. All the lanes of one
  // warp must call it, and a barrier must lie between that call and any other.
  //
  // The ends are made to rise from zero to at most groups.rows, so that bad ones do no harm.
  template <int kTileRows>
  __device__ void fill(const Groups& groups, int log2_factor = 0) {
    const int lane = threadIdx.x % kLanes;
    if (lane == 0) first_row_[0] = first_tile_[0] = 0;
    // The loads have a loop to themselves, so that several are in flight at once.
#pragma unroll 4
    for (int g = lane; g < groups.count; g += kLanes) first_row_[g + 1] = groups.ends[g];

    int rows_before = 0, tiles_before = 0;
#pragma unroll 1
    for (int first = 0; first < groups.count; first += kLanes) {
      const int g = first + lane;
      const int given = g < groups.count ? min(first_row_[g + 1], groups.rows) : 0;
      const int end = scan(max(given, rows_before), [](int a, int b) { return max(a, b); });
      const int end_below = __shfl_up_sync(kAllLanes, end, 1);
      const uint32_t rows = end - (lane == 0 ? rows_before : end_below);

      const int tiles = (rows + (kTileRows << log2_factor) - 1) / kTileRows >> log2_factor;
      const int end_tile = tiles_before + scan(tiles, [](int a, int b) { return a + b; });
      if (g < groups.count) first_row_[g + 1] = end, first_tile_[g + 1] = end_tile;
      rows_before = __shfl_sync(kAllLanes, end, kLanes - 1);
      tiles_before = __shfl_sync(kAllLanes, end_tile, kLanes - 1);
    }
  }

  // These also take the count of groups, for which they return the totals.
  __device__ int first_row(int group) const { return first_row_[group]; }
  __device__ int first_tile(int group) const { return first_tile_[group]; }

  __device__ int tiles_in(int group) const { return first_tile_[group + 1] - first_tile_[group]; }

  // Returns the group that has a tile, which must be less than the total. That group is not empty.
  __device__ int group_of(int tile, int group_count) const {
    int low = 0, high = group_count;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (first_tile_[middle] <= tile ? low : high) = middle;
    }
    return low;
  }

 private:
  static constexpr int kLanes = 32;
  static constexpr unsigned kAllLanes = ~0u;

  // Combines a lane's value with those of all the lanes below it.
  template <class Combine>
  static __device__ int scan(int value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const int below = __shfl_up_sync(kAllLanes, value, distance);
      if (threadIdx.x % kLanes >= distance) value = combine(value, below);
    }
    return value;
  }

  int32_t first_row_[kMaxGroups + 1], first_tile_[kMaxGroups + 1];
};
