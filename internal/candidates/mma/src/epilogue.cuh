// Stores a warp's sums. mma.sync leaves a lane only two adjacent columns, so the sums pass through
// shared memory, 16 rows at a time, and neighbouring lanes then write neighbouring addresses.
#pragma once

#include "matrix.cuh"
#include "mma_sync.cuh"
#include "tiling.cuh"

template <class Tile>
class Epilogue {
  // With this padding, the four rows that half a warp writes at once lie in different banks.
  static constexpr int kPitch = Tile::kWarpCols + kMmaCols;
  using Band = float[kFragmentSide][kPitch];
  static_assert(Tile::kThreads / kWarp * sizeof(Band) <= Tile::kSharedBytes);

  static constexpr int kVector = kVectorBytes / sizeof(__half);  // in elements of a 16-bit C

 public:
  __device__ Epilogue(const Gemm& g, int64_t top, int64_t left, char* shared)
      : g_(g),
        top_(top + Tile::warp_top()),
        left_(left + Tile::warp_left()),
        band_(reinterpret_cast<Band*>(shared)[threadIdx.x / kWarp]) {}

  __device__ void store(const typename Tile::Sums& sums) const {
    // The usual C takes 16-byte stores. Every other is written an element at a time.
    const bool is_plain = g_.beta == 0 && g_.activation == Activation::kNone;
    const bool has_whole_vectors = (g_.c.cols | g_.c.row_step | g_.c.batch_step) % kVector == 0;
    const bool by_vectors = is_plain && has_whole_vectors && g_.c.element != Element::kF32;

#pragma unroll
    for (int i = 0; i < Tile::kFragmentsOfA; ++i) {
      const int64_t top = top_ + i * kFragmentSide;
      if (top >= g_.c.rows) return;
      fill_band(sums[i]);
      __syncwarp();
      if (!by_vectors) {
        store_elements(top);
      } else if (g_.c.element == Element::kF16) {
        store_vectors<__half>(top);
      } else {
        store_vectors<__nv_bfloat16>(top);
      }
      __syncwarp();
    }
  }

 private:
  template <class T>
  struct alignas(kVectorBytes) Vector {
    T elements[kVector];
  };

  __device__ void fill_band(const float4 (&sums)[Tile::kMmasAcross]) const {
    const int row = threadIdx.x % kWarp / kQuad;
#pragma unroll
    for (int j = 0; j < Tile::kMmasAcross; ++j) {
      const int col = j * kMmaCols + threadIdx.x % kQuad * 2;
      *reinterpret_cast<float2*>(&band_[row][col]) = {sums[j].x, sums[j].y};
      *reinterpret_cast<float2*>(&band_[row + kQuads][col]) = {sums[j].z, sums[j].w};
    }
  }

  template <class Out>
  __device__ void store_vectors(int64_t top) const {
    constexpr int kLanesPerRow = Tile::kWarpCols / kVector, kRowsPerPass = kWarp / kLanesPerRow;
    const int col = threadIdx.x % kLanesPerRow * kVector;
    if (left_ + col >= g_.c.cols) return;
    Vector<Out> bias = {};
    if (g_.bias.data) bias = *vector_at<Out>(g_.bias, left_ + col);

#pragma unroll
    for (int pass = 0; pass < kFragmentSide / kRowsPerPass; ++pass) {
      const int row = pass * kRowsPerPass + threadIdx.x % kWarp / kLanesPerRow;
      if (top + row >= g_.c.rows) return;
      const auto sums = *reinterpret_cast<const Vector<float>*>(&band_[row][col]);
      Vector<Out> out;
#pragma unroll
      for (int e = 0; e < kVector; ++e) {
        // The product is rounded by itself, as in Gemm::finish, so that C's alignment moves no bit.
        out.elements[e] = __fmul_rn(g_.alpha, sums.elements[e]) + float(bias.elements[e]);
      }
      uint4 bits;
      memcpy(&bits, &out, sizeof(bits));
      store_vector(vector_at<Out>(g_.c, (top + row) * g_.c.row_step + left_ + col), bits);
    }
  }

  template <class Out>
  static __device__ Vector<Out>* vector_at(const Matrix& m, int64_t offset) {
    return reinterpret_cast<Vector<Out>*>(static_cast<Out*>(m.data) + offset);
  }

  __device__ void store_elements(int64_t top) const {
#pragma unroll 1
    for (int i = threadIdx.x % kWarp; i < kFragmentSide * Tile::kWarpCols; i += kWarp) {
      const int down = i / Tile::kWarpCols, across = i % Tile::kWarpCols;
      const int64_t row = top + down, col = left_ + across;
      if (row < g_.c.rows && col < g_.c.cols) {
        g_.finish(row * g_.c.row_step + col, col, band_[down][across]);
      }
    }
  }

  const Gemm& g_;
  int64_t top_, left_;
  Band& band_;
};
