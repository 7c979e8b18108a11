// A warp's part of a tile, and how it multiplies a slice: on tensor cores for 16-bit elements, and
// with plain multiply-adds for FP32. Each class gets the warp's corner in the tile.
#pragma once

#include "slices.cuh"

template <class Tile>
class TensorSums {
  // A fragment is 16 rows of A or columns of B by 16 elements of K, in four matrices of 8×8.
  static constexpr int kSide = 16, kHalf = 8;
  static constexpr int kDown = Tile::kWarpRows / kSide, kAcross = Tile::kWarpCols / kSide;
  static_assert(kDown * kSide == Tile::kWarpRows && kAcross * kSide == Tile::kWarpCols);

 public:
  __device__ TensorSums(int top, int left) : top_(top), left_(left) {}

  __device__ void add(const char* slice_of_a, const char* slice_of_b) {
    // mma.sync takes A's matrices with the outer axis varying first, and B's as two pairs along K.
    const int first = lane() / kHalf % 2, second = lane() / kHalf / 2;
    const uint32_t a =
        first_row<typename Tile::A>(slice_of_a, top_ + first * kHalf, second * kHalf);
    const uint32_t b =
        first_row<typename Tile::B>(slice_of_b, left_ + second * kHalf, first * kHalf);
#pragma unroll
    for (int k = 0; k < Tile::kDepth; k += kSide) {
      uint4 of_a[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) of_a[i] = fragment<typename Tile::A>(a, i * kSide, k);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const uint4 of_b = fragment<typename Tile::B>(b, j * kSide, k);
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          mma<typename Tile::T>(sums_[i][2 * j], of_a[i], {of_b.x, of_b.y});
          mma<typename Tile::T>(sums_[i][2 * j + 1], of_a[i], {of_b.z, of_b.w});
        }
      }
    }
  }

  // Calls visit(row, col, first, second) for each two sums that are neighbours in a row of the
  // tile.
  template <class Visit>
  __device__ void for_each_pair(Visit visit) const {
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        const int row = top_ + i * kSide + lane() / 4, col = left_ + j * kHalf + lane() % 4 * 2;
        visit(row, col, sums_[i][j].x, sums_[i][j].y);
        visit(row + kHalf, col, sums_[i][j].z, sums_[i][j].w);
      }
    }
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
    for_each_pair([&](int row, int col, float first, float second) {
      visit(row, col, first);
      visit(row, col + 1, second);
    });
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarp; }

  // Returns the address that this lane gives ldmatrix, for the matrix at a place in a slice.
  template <class Layout>
  static __device__ uint32_t first_row(const char* slice, int outer, int k) {
    return shared_address(slice) + Layout::offset(outer, k) + lane() % kHalf * Layout::kPitch;
  }

  template <class Layout>
  static __device__ uint4 fragment(uint32_t first_row, int outer, int k) {
    return load_matrices<!Layout::kAlongK>(first_row + Layout::offset(outer, k));
  }

  const int top_, left_;
  float4 sums_[kDown][2 * kAcross] = {};
};

// The lanes are a grid of 4×8, so each reads few vectors of shared memory for many multiply-adds.
template <class Tile>
class FloatSums {
  static constexpr int kStep = 4;  // along K

  // One lane's rows of A, or columns of B, where kLanes lanes divide kWarpOuter of them.
  template <class Layout, int kLanes, int kWarpOuter>
  struct Share {
    static constexpr int kCount = kWarpOuter / kLanes;
    // A vector runs along the slice's lines, and neighbouring lanes take neighbouring vectors.
    static constexpr int kRun = Layout::kAlongK ? 1 : kCount < 4 ? kCount : 4;
    static constexpr int kVector = Layout::kAlongK ? kStep : kRun;
    struct alignas(kVector * sizeof(float)) Vector {
      float elements[kVector];
    };

    __device__ int position(int i) const {
      return first + (i / kRun * kLanes + lane) * kRun + i % kRun;
    }

    __device__ void load(const char* slice, int k, float (&values)[kCount][kStep]) const {
#pragma unroll
      for (int i = 0; i < kCount; i += kRun) {
#pragma unroll
        for (int d = 0; d < kStep; d += Layout::kAlongK ? kStep : 1) {
          const Vector v =
              *reinterpret_cast<const Vector*>(slice + Layout::offset(position(i), k + d));
#pragma unroll
          for (int e = 0; e < kVector; ++e) {
            (Layout::kAlongK ? values[i][e] : values[i + e][d]) = v.elements[e];
          }
        }
      }
    }

    int first, lane;
  };
  using Rows = Share<typename Tile::A, 4, Tile::kWarpRows>;
  using Cols = Share<typename Tile::B, 8, Tile::kWarpCols>;

 public:
  __device__ FloatSums(int top, int left)
      : rows_{top, int(threadIdx.x % kWarp / 8)}, cols_{left, int(threadIdx.x % 8)} {}

  __device__ void add(const char* slice_of_a, const char* slice_of_b) {
#pragma unroll
    for (int k = 0; k < Tile::kDepth; k += kStep) {
      float a[Rows::kCount][kStep], b[Cols::kCount][kStep];
      rows_.load(slice_of_a, k, a);
      cols_.load(slice_of_b, k, b);
#pragma unroll
      for (int d = 0; d < kStep; ++d) {
#pragma unroll
        for (int i = 0; i < Rows::kCount; ++i) {
#pragma unroll
          for (int j = 0; j < Cols::kCount; ++j) sums_[i][j] = fmaf(a[i][d], b[j][d], sums_[i][j]);
        }
      }
    }
  }

  // Calls visit(row, col, sum) for each sum.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < Rows::kCount; ++i) {
#pragma unroll
      for (int j = 0; j < Cols::kCount; ++j)
        visit(rows_.position(i), cols_.position(j), sums_[i][j]);
    }
  }

 private:
  const Rows rows_;
  const Cols cols_;
  float sums_[Rows::kCount][Cols::kCount] = {};
};
