// Moves A or B from global memory to the stages in shared memory, and from there to registers.
//
// A stage keeps the operand's own orientation, so that cp.async can copy whole vectors. If K is not
// the contiguous axis, ldmatrix transposes. The "outer" axis is M for A, and N for B.
#pragma once

#include "matrix.cuh"
#include "mma_sync.cuh"
#include "tiling.cuh"

enum class Side { kA, kB };

template <class Tile, Side kSide>
class Operand {
  using T = typename Tile::T;
  static constexpr bool kIsA = kSide == Side::kA;
  static constexpr bool kAlongK = kIsA ? Tile::kAlongKInA : Tile::kAlongKInB;
  static constexpr int kOuter = kIsA ? Tile::kRows : Tile::kCols;
  static constexpr int kOffset = kIsA ? 0 : Tile::kOffsetOfB;

  // A "line" is a stored row of the operand, as far as a stage holds it.
  static constexpr int kLines = kAlongK ? kOuter : Tile::kDepth;
  static constexpr int kLineBytes = (kAlongK ? Tile::kDepth : kOuter) * sizeof(T);
  static constexpr int kVectorsPerLine = kLineBytes / kVectorBytes;
  static constexpr int kVector = kVectorBytes / sizeof(T);  // in elements
  // ldmatrix reads a vector from each of eight lines at once, and eight vectors span all the banks.
  static constexpr int kMatrixSide = 8;

  // In one pass, each thread of the block copies one vector.
  static constexpr int kLinesPerPass = Tile::kThreads / kVectorsPerLine;
  static constexpr int kPasses = kLines / kLinesPerPass;
  static_assert(kPasses * kLinesPerPass == kLines);
  static_assert(kLinesPerPass % kMatrixSide == 0, "every pass must have the same swizzle");

 public:
  // The tile starts at `first` along the outer axis.
  __device__ Operand(const Matrix& m, int64_t first) {
    const int64_t line_step = kIsA == kAlongK ? m.row_step : m.col_step;
    const int line = threadIdx.x / kVectorsPerLine, vector = threadIdx.x % kVectorsPerLine;
    const int outer = kAlongK ? line : vector * kVector;
    k_ = kAlongK ? vector * kVector : line;
    outer_left_ = (kIsA ? m.rows : m.cols) - first - outer;

    next_ = static_cast<const T*>(m.data) +
            (kAlongK ? (first + outer) * line_step + k_ : k_ * line_step + first + outer);
    pass_step_ = kLinesPerPass * line_step;
    copy_to_ = swizzled(line, vector);
    load_from_ = first_fragment();
  }

  // Starts to copy the next kDepth elements of K to a stage, of which k_left are inside the group.
  // Whatever lies outside the group is not read, and becomes zero.
  __device__ void copy_next(uint32_t stage, int k_left) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int lines = pass * kLinesPerPass;
      const bool inside =
          kAlongK ? lines < outer_left_ && k_ < k_left : 0 < outer_left_ && k_ + lines < k_left;
      copy_vector(stage + kOffset + copy_to_ + lines * kLineBytes, next_ + pass * pass_step_,
                  inside);
    }
    next_ += kAlongK ? Tile::kDepth : kPasses * pass_step_;
  }

  // Returns the warp's i-th fragment, at one step of a stage.
  __device__ uint4 load_fragment(uint32_t stage, int step, int i) const {
    const int down = kAlongK ? i : step, across = kAlongK ? step : i;
    // The bits of `across` are clear in the first fragment's unswizzled offset, so XOR adds them.
    const uint32_t offset = (load_from_ ^ across * kStepBytes) + down * kFragmentSide * kLineBytes;
    return load_matrices<!kAlongK>(stage + kOffset + offset);
  }

 private:
  // Returns the offset of a vector. Each line's vectors are permuted, so that the same vector of
  // eight successive lines lies in eight different groups of banks.
  static __device__ uint32_t swizzled(int line, int vector) {
    constexpr int kPatterns = kVectorsPerLine < kMatrixSide ? kVectorsPerLine : kMatrixSide;
    const int pattern = line % kMatrixSide / (kMatrixSide / kPatterns);
    return line * kLineBytes + (vector ^ pattern) * kVectorBytes;
  }

  // Returns the offset that this lane gives ldmatrix for its warp's first fragment. mma.sync takes
  // A's four matrices with the outer axis varying first, and B's as two pairs along K.
  static __device__ uint32_t first_fragment() {
    const int matrix = threadIdx.x % kWarp / kMatrixSide, line = threadIdx.x % kMatrixSide;
    const int outer_half = kIsA ? matrix % 2 : matrix / 2, k_half = kIsA ? matrix / 2 : matrix % 2;
    const int outer = (kIsA ? Tile::warp_top() : Tile::warp_left()) + outer_half * kMatrixSide;
    return kAlongK ? swizzled(outer + line, k_half)
                   : swizzled(k_half * kMatrixSide + line, outer / kVector);
  }

  const T* next_;
  int64_t pass_step_;
  int k_, outer_left_;  // from this thread's first vector
  uint32_t copy_to_, load_from_;
};
