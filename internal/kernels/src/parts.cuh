// How a grouped GEMM is cut into tiles, each of which belongs to one group's dense GEMM. parts.go
// mirrors GroupedGemm.
#pragma once

#include "fp8.cuh"
#include "groups.cuh"

// One tile of the product.
struct GroupTile {
  int group;
  int first_row, rows;  // the group's share of the rows that the groups divide
  int64_t top, left;    // the tile's corner, in the group's own product
};

struct GroupedGemm {
  ScaledGemm whole;  // the scales are null unless the inputs are FP8
  Groups groups;
  bool divides_k;  // whether the groups divide K, and not M

  // Returns the number of kRows×kCols tiles. The table must have been filled for kRows. If the
  // groups divide K, an empty group has tiles too, because its C must be written.
  template <int kRows, int kCols>
  __device__ int64_t count_tiles(const GroupTable& table) const {
    const int64_t row_tiles =
        divides_k ? groups.count * ceil_div(whole.c.rows, kRows) : table.first_tile(groups.count);
    return row_tiles * ceil_div(whole.b.cols, kCols);
  }

  // Returns the tile that has an index, which must be less than count_tiles(). All the lanes of a
  // warp must call it, with the same index.
  //
  // A group's tiles are numbered down the columns of one panel of rows after another. The blocks
  // that run together then share both their rows of A and their columns of B in the L2 cache.
  template <int kRows, int kCols>
  __device__ GroupTile find_tile(const GroupTable& table, int64_t index) const {
    constexpr int kPanelTiles = 8;
    const int64_t col_tiles = ceil_div(whole.b.cols, kCols), row_tile = index / col_tiles;

    GroupTile tile;
    int64_t first_row_tile, row_tiles;  // of the group
    if (divides_k) {
      row_tiles = ceil_div(whole.c.rows, kRows);
      tile.group = row_tile / row_tiles;
      first_row_tile = tile.group * row_tiles;
    } else {
      tile.group = table.group_of(row_tile, groups.count);
      first_row_tile = table.first_tile(tile.group);
      row_tiles = table.tiles_in(tile.group);
    }
    tile.first_row = table.first_row(tile.group);
    tile.rows = table.first_row(tile.group + 1) - tile.first_row;

    const int64_t above_panel = (row_tile - first_row_tile) / kPanelTiles * kPanelTiles;
    const int64_t height = min(row_tiles - above_panel, int64_t{kPanelTiles});
    const int64_t in_panel = index - (first_row_tile + above_panel) * col_tiles;
    tile.top = (above_panel + in_panel % height) * kRows;
    tile.left = in_panel / height * kCols;
    return tile;
  }

  // Returns the dense GEMM of a tile's group, as a batch of one. A and B have elements of type T.
  template <class T>
  __device__ ScaledGemm part(const GroupTile& tile) const {
    const int out_bytes = whole.c.element == Element::kF32 ? sizeof(float) : sizeof(__half);
    ScaledGemm g = whole;
    if (divides_k) {
      g.a.cols = g.b.rows = tile.rows;
      start_at(g.a, g.a.offset(0, 0, tile.first_row) * sizeof(T));
      start_at(g.b, g.b.offset(0, tile.first_row, 0) * sizeof(T));
      start_at(g.c, g.c.offset(tile.group, 0, 0) * out_bytes);
    } else {
      g.a.rows = g.c.rows = tile.rows;
      start_at(g.a, g.a.offset(0, tile.first_row, 0) * sizeof(T));
      start_at(g.b, g.b.offset(tile.group, 0, 0) * sizeof(T));
      start_at(g.c, g.c.offset(0, tile.first_row, 0) * out_bytes);
      // No scale of A covers several rows but not all, so a group can start at any row.
      g.scales_a.data = g.scales_a.of(0, tile.first_row, 0);
      g.scales_b.data = g.scales_b.of(tile.group, 0, 0);
    }
    g.addend = static_cast<const char*>(g.addend) + bytes_between(whole.c, g.c);
    if (g.bias.data) start_at(g.bias, g.bias.offset(tile.group, 0, 0) * out_bytes);
    return g;
  }

 private:
  static __device__ int64_t bytes_between(const Matrix& first, const Matrix& second) {
    return static_cast<char*>(second.data) - static_cast<char*>(first.data);
  }

  static __device__ void start_at(Matrix& m, int64_t bytes) {
    m.data = static_cast<char*>(m.data) + bytes;
    m.batch = 1;
  }
};
