// Multiplies E4M3 on 16-bit tensor cores, which is all that Ampere has.
//
// Fragments are widened to F16 in registers, which is exact. A stage is as deep as a block of
// scales. Its products are summed by themselves, and then scaled and added to the running sums.
#pragma once

#include "fp8.cuh"
#include "mma_sync.cuh"
#include "tiling.cuh"

// widen() keeps E4M3's exponent as it is. F16's bias is greater by 8, so this restores the value.
constexpr float kWideningScale = 256;

// Converts bytes 1 and 3 of a word to two F16 values, each of which is too small by kWideningScale.
// It uses integer instructions, because only Ada and later GPUs have one for this conversion.
__device__ inline uint32_t widen(uint32_t codes) {
  constexpr uint32_t kSigns = 0x80008000, kMagnitudes = 0x3f803f80;
  constexpr uint32_t kLowestBits = 0x00800080, kTopExponentBits = 0x40004000;
  const uint32_t magnitudes = codes >> 1 & kMagnitudes;
  // Only NaN's magnitude is all ones. Its carry fills F16's exponent, and so it remains a NaN.
  const uint32_t nans = (magnitudes + kLowestBits) & kTopExponentBits;
  return (codes & kSigns) | nans | magnitudes;
}

// Widens the odd or the even bytes of a fragment. A sum is the same whichever lane holds which k,
// so long as A and B agree, and so no byte has to move to another lane.
__device__ inline uint4 widen(uint4 codes, bool odd) {
  const int shift = odd ? 0 : 8;
  return {widen(codes.x << shift), widen(codes.y << shift), widen(codes.z << shift),
          widen(codes.w << shift)};
}

// Moves the scales through the stages. Every scaling is copied as a scale for each row and each
// column of each stage, so that one kernel serves them all.
template <class Tile>
class StageScales {
  static constexpr int kBlockDepth = 128;
  static_assert(Tile::kDepth == kBlockDepth, "a stage must lie within one block of scales");
  static_assert(Tile::kRows <= Tile::kThreads && Tile::kCols <= Tile::kThreads);

 public:
  __device__ StageScales(const ScaledGemm& g, int64_t top, int64_t left)
      : a_(g.scales_a, top + threadIdx.x, g.c.rows), b_(g.scales_b, left + threadIdx.x, g.c.cols) {}

  // Is like Operand::copy_next().
  __device__ void copy_next(uint32_t stage, int k_left) {
    const uint32_t to = stage + Tile::kOffsetOfScales + threadIdx.x * sizeof(float);
    if (threadIdx.x < Tile::kRows) a_.copy_next(to, k_left);
    if (threadIdx.x < Tile::kCols) b_.copy_next(to + Tile::kRows * sizeof(float), k_left);
  }

  // Loads the scales of this lane's sums from a stage into registers.
  __device__ void load(const char* stage) {
    const float* scales = reinterpret_cast<const float*>(stage + Tile::kOffsetOfScales);
    const float* of_rows = scales + Tile::warp_top() + threadIdx.x % kWarp / kQuad;
    const float* of_cols = scales + Tile::kRows + Tile::warp_left() + threadIdx.x % kQuad * 2;
#pragma unroll
    for (int i = 0; i < Tile::kFragmentsOfA; ++i) {
      rows_[i] = restored({of_rows[i * kFragmentSide], of_rows[i * kFragmentSide + kQuads]});
    }
#pragma unroll
    for (int j = 0; j < Tile::kMmasAcross; ++j) {
      cols_[j] = restored(*reinterpret_cast<const float2*>(of_cols + j * kMmaCols));
    }
  }

  // Adds a stage's sums, times the scales that were loaded last, to the running sums.
  __device__ void promote(typename Tile::Sums& sums, const typename Tile::Sums& of_stage) const {
#pragma unroll
    for (int i = 0; i < Tile::kFragmentsOfA; ++i) {
#pragma unroll
      for (int j = 0; j < Tile::kMmasAcross; ++j) {
        sums[i][j].x += of_stage[i][j].x * rows_[i].x * cols_[j].x;
        sums[i][j].y += of_stage[i][j].y * rows_[i].x * cols_[j].y;
        sums[i][j].z += of_stage[i][j].z * rows_[i].y * cols_[j].x;
        sums[i][j].w += of_stage[i][j].w * rows_[i].y * cols_[j].y;
      }
    }
  }

 private:
  // Walks along K through the scales of one row of A or column of B.
  class Cursor {
   public:
    __device__ Cursor(const Scales& scales, int64_t outer, int64_t outer_size)
        : next_(scales.of(0, outer, 0)),
          step_(scales.of(0, outer, kBlockDepth) - next_),
          inside_(outer < outer_size) {}

    __device__ void copy_next(uint32_t to, int k_left) {
      copy_float(to, next_, inside_ && k_left > 0);
      next_ += step_;
    }

   private:
    const float* next_;
    int64_t step_;
    bool inside_;
  };

  static __device__ float2 restored(float2 scales) {
    return {scales.x * kWideningScale, scales.y * kWideningScale};
  }

  Cursor a_, b_;
  float2 rows_[Tile::kFragmentsOfA], cols_[Tile::kMmasAcross];
};

// Takes the place of StageScales if the inputs have 16 bits.
struct NoScales {
  __device__ NoScales(const ScaledGemm&, int64_t, int64_t) {}
  __device__ void copy_next(uint32_t, int) {}
  __device__ void load(const char*) {}
};
