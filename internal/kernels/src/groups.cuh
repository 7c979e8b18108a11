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
    if (lane() == 0) first_row_[0] = first_tile_[0] = 0;
    int rows_before = 0, tiles_before = 0;  // in the earlier passes
    Run next = read_run(groups, 0);
#pragma unroll 1
    for (int pass = 0; pass < groups.count; pass += kLanes * kRunGroups) {
      const Run run = next;
      next = read_run(groups, pass + kLanes * kRunGroups);

      const int first = pass + lane() * kRunGroups;
      int row = start_of(run, rows_before), tiles = 0, tiles_up_to[kRunGroups];
#pragma unroll
      for (int i = 0; i < kRunGroups; ++i) {
        const uint32_t rows = max(run.ends[i], row) - row;
        row += rows;
        tiles += (rows + (kTileRows << log2_factor) - 1) / kTileRows >> log2_factor;
        first_row_[first + i + 1] = row;
        tiles_up_to[i] = tiles;
      }

      const int end_tile = tiles_before + scan(tiles, [](int a, int b) { return a + b; });
#pragma unroll
      for (int i = 0; i < kRunGroups; ++i) {
        first_tile_[first + i + 1] = end_tile - tiles + tiles_up_to[i];
      }
      rows_before = __shfl_sync(kAllLanes, row, kLanes - 1);
      tiles_before = __shfl_sync(kAllLanes, end_tile, kLanes - 1);
    }
  }

  // These also take the count of groups, for which they return the totals.
  __device__ int first_row(int group) const { return first_row_[group]; }
  __device__ int first_tile(int group) const { return first_tile_[group]; }

  __device__ int tiles_in(int group) const { return first_tile_[group + 1] - first_tile_[group]; }

  // Returns the group that has a tile, which must be less than the total. That group is not empty.
  // All the lanes of a warp must call it, with the same tile.
  __device__ int group_of(int tile, int group_count) const {
    // Each lane looks at one group, and this counts those that start at or before the tile. The
    // lanes look first at every 32nd group, and then at those in between.
    const auto count_started = [&](int group) {
      return __popc(__ballot_sync(kAllLanes, first_tile_[min(group, group_count)] <= tile));
    };
    const int coarse = count_started((lane() + 1) * kLanes) * kLanes;
    return coarse + count_started(coarse + lane() + 1);
  }

 private:
  static constexpr int kLanes = 32;
  static constexpr unsigned kAllLanes = ~0u;
  // No load of a kernel can start until the table is full, and shuffles are slow. So a lane takes a
  // run of several groups, and one pass of the warp covers the experts of most models.
  static constexpr int kRunGroups = 4;
  static_assert(kMaxGroups % (kLanes * kRunGroups) == 0 && kMaxGroups <= kLanes * kLanes);

  struct Run {
    int ends[kRunGroups];
  };

  static __device__ int lane() { return threadIdx.x % kLanes; }

  // Returns the lane's run in the pass that starts at a group. Past the last group, the last end
  // repeats, which gives empty groups.
  static __device__ Run read_run(const Groups& groups, int pass) {
    Run run;
#pragma unroll
    for (int i = 0; i < kRunGroups; ++i) {
      const int group = min(pass + lane() * kRunGroups + i, groups.count - 1);
      run.ends[i] = min(groups.ends[group], groups.rows);
    }
    return run;
  }

  // Returns the first row of the lane's run, which is the highest of all the ends before it.
  static __device__ int start_of(const Run& run, int rows_before) {
    int highest = run.ends[0];
#pragma unroll
    for (int end : run.ends) highest = max(highest, end);
    const int highest_below = __shfl_up_sync(kAllLanes, highest, 1);
    const int start = lane() == 0 ? rows_before : highest_below;
    if (__all_sync(kAllLanes, start <= highest)) return start;  // as it is unless the ends are bad
    return scan(start, [](int a, int b) { return max(a, b); });
  }

  // Combines a lane's value with those of all the lanes below it.
  template <class Combine>
  static __device__ int scan(int value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const int below = __shfl_up_sync(kAllLanes, value, distance);
      if (lane() >= distance) value = combine(value, below);
    }
    return value;
  }

  int32_t first_row_[kMaxGroups + 1], first_tile_[kMaxGroups + 1];
};
