// Brings slices of A and B to shared memory, from rows that may start at any element.
//
// A slice keeps the operand's own orientation. A "line" is a stored row of the operand, as far as a
// slice has it, and the "outer" axis is M for A and N for B. A line is copied in aligned vectors,
// from the one that has its first element, and is then shifted down in place. That can take one
// more vector than the line is long. The room for it also spreads the lines over the banks.
//
//   in global memory  | vector 0 | vector 1 | extra vector |
//                     |<-shift->[      the line      ]
//   once aligned      [      the line      ]
//
// Lines that all start on half a vector are copied by halves instead, and need no shift.
#pragma once

#include "mma_sync.cuh"
#include "params.cuh"
#include "shift.cuh"

constexpr int kVectorBytes = 16, kHalfBytes = 8;

// Returns an even number of bytes that is less than a vector, followed by zeros.
__device__ inline uint4 load_bytes(const char* from, int bytes) {
  const auto two = [&](int i) {
    return i < bytes ? *reinterpret_cast<const uint16_t*>(from + i) : 0u;
  };
  const auto four = [&](int i) { return two(i) | two(i + 2) << 16; };
  return {four(0), four(4), four(8), four(12)};
}

// Is like copy_bytes(), for half a vector. Such a copy has to pass through L1.
__device__ inline void copy_half(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 8, %2;" ::"r"(to), "l"(from),
               "r"(bytes)
               : "memory");
}

// Returns a value in a way that hides where it came from. The compiler then keeps it in a register,
// and does not compute it again in every turn of a loop.
__device__ inline int kept(int value) { return __shfl_sync(~0u, value, threadIdx.x % kWarp); }

// The layout of one operand's slice. kAlongK says whether its lines run along K.
template <class Element, bool AlongK, int kOuter, int kDepth>
struct SliceLayout {
  using T = Element;
  static constexpr bool kAlongK = AlongK;
  static constexpr int kLines = kAlongK ? kOuter : kDepth,
                       kLineElements = kAlongK ? kDepth : kOuter;
  static constexpr int kVectors = kLineElements * sizeof(T) / kVectorBytes;
  static constexpr int kPitch = (kVectors + 1) * kVectorBytes, kBytes = kLines * kPitch;
  static_assert(kVectors % 2 == 0, "eight lines must start in eight different groups of banks");

  static __device__ int offset(int outer, int k) {
    return kAlongK ? outer * kPitch + k * sizeof(T) : k * kPitch + outer * sizeof(T);
  }
};

template <class Layout, int kThreads>
class SliceLoader {
  using T = typename Layout::T;
  // In one pass, each thread takes one vector. The threads of a line are all in one warp.
  static constexpr int kPassLines = kThreads / Layout::kVectors;
  static constexpr int kPasses = (Layout::kLines + kPassLines - 1) / kPassLines;
  static_assert(kWarp % Layout::kVectors == 0);
  static_assert(kPassLines * sizeof(T) % kVectorBytes == 0, "a thread's lines must shift alike");

 public:
  // The first slice starts at corner, and outer_left rows of A or columns of B follow from there.
  // Its place in shared memory is first_slice, and the methods take offsets from that.
  __device__ SliceLoader(const T* corner, int64_t line_step, int outer_left, uint32_t first_slice)
      : first_slice_(first_slice) {
    const int line = threadIdx.x / Layout::kVectors, vector = threadIdx.x % Layout::kVectors;
    const uintptr_t start = reinterpret_cast<uintptr_t>(corner + line * line_step);
    const uint32_t low_bits = reinterpret_cast<uintptr_t>(corner) | line_step * sizeof(T);
    by_halves_ = low_bits % kVectorBytes == kHalfBytes;
    is_aligned_ = by_halves_ || low_bits % kVectorBytes == 0;
    shift_ = kept(is_aligned_ ? 0 : start % kVectorBytes);
    next_ = reinterpret_cast<const char*>(start - shift_ + vector * kVectorBytes);
    pass_bytes_ = kPassLines * line_step * sizeof(T);
    to_ = kept(first_slice + line * Layout::kPitch + vector * kVectorBytes);

    // What lies outside C is not copied, because it may as well be left undefined.
    before_vector_ = kept(vector * kVectorBytes - shift_);
    line_bytes_ = Layout::kAlongK ? kLineBytes : outer_left * sizeof(T);
    const bool is_used = before_vector_ < line_bytes_;
    lines_ = kept(is_used ? (Layout::kAlongK ? outer_left : Layout::kLines) - line : 0);
    has_extra_vector_ =
        vector == Layout::kVectors - 1 && before_vector_ + kVectorBytes < line_bytes_;
  }

  // Starts to copy the next slice, from whose start K has k_left elements. The operand's last byte
  // is the one before end.
  __device__ void copy_next(uint32_t stage, int k_left, const char* end) {
    // A whole vector can reach this many elements of K past the slice. That is so even if K numbers
    // the lines, because the operand's rows may be only one element apart.
    const int overhang = is_aligned_ && Layout::kAlongK ? 0 : kVectorBytes / sizeof(T);
    const bool is_far_from_end = k_left >= kDepth + overhang;
    const auto copy_vectors = [&](int further) {
      is_far_from_end ? copy_whole<false>(stage, further)
                      : copy_to_end<false>(stage, further, k_left, end);
    };
    if (by_halves_) {
      is_far_from_end ? copy_whole<true>(stage, 0) : copy_to_end<true>(stage, 0, k_left, end);
    } else {
      copy_vectors(0);
      if (has_extra_vector_) copy_vectors(kVectorBytes);
    }
    next_ += Layout::kAlongK ? kLineBytes : pass_bytes_ * Layout::kLines / kPassLines;
  }

  // Shifts the lines that this warp has copied, once the thread's own copies have arrived.
  __device__ void align(uint32_t stage) const {
    if (is_aligned_) return;
    // A thread that has no vector still loads, because a branch would keep the loads apart.
    // If the threads do not fit the slice exactly, such a thread loads from a safe place.
    constexpr bool kFits = Layout::kLines % kPassLines == 0;
    const uint32_t first = to_ + stage;
    uint4 vectors[kPasses];
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const uint32_t from = kFits || has_vector(pass) ? first + pass * kPassPitch : first_slice_;
      vectors[pass] = shifted(load_shared(from), load_shared(from + kVectorBytes), shift_);
    }
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (has_vector(pass)) store_shared(first + pass * kPassPitch, vectors[pass]);
    }
  }

 private:
  static constexpr int kLineBytes = Layout::kVectors * kVectorBytes;
  static constexpr int kPassPitch = kPassLines * Layout::kPitch;
  static constexpr int kDepth = Layout::kAlongK ? Layout::kLineElements : Layout::kLines;

  __device__ bool has_vector(int pass) const { return pass * kPassLines < lines_; }

  // Starts to write a vector: some bytes from global memory, and then zeros.
  template <bool kByHalves>
  static __device__ void copy(uint32_t to, const char* from, int bytes) {
    if constexpr (kByHalves) {
      copy_half(to, from, min(bytes, kHalfBytes));
      copy_half(to + kHalfBytes, from + kHalfBytes, max(bytes - kHalfBytes, 0));
    } else {
      copy_bytes(to, from, bytes);
    }
  }

  // Copies the thread's vector of each pass, or the one that is some bytes further on.
  template <bool kByHalves>
  __device__ void copy_whole(uint32_t stage, int further) const {
    const char* from = next_ + further;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass, from += pass_bytes_) {
      const uint32_t to = to_ + stage + further + pass * kPassPitch;
      if (has_vector(pass)) copy<kByHalves>(to, from, kVectorBytes);
    }
  }

  // Like copy_whole, but reads nothing past the end of a line, and zeroes what is past K's.
  template <bool kByHalves>
  __device__ void copy_to_end(uint32_t stage, int further, int k_left, const char* end) const {
    const int line_bytes = Layout::kAlongK ? min(k_left, kDepth) * sizeof(T) : line_bytes_;
    const int bytes = min(max(line_bytes - before_vector_ - further, 0), kVectorBytes);
    const int lines_in_k = Layout::kAlongK ? lines_ : lines_ - max(kDepth - k_left, 0);
    const auto copy_pass = [&](int pass, const char* from, bool may_cross_end) {
      const uint32_t to = to_ + stage + further + pass * kPassPitch;
      if (pass * kPassLines >= lines_in_k) {
        if (!Layout::kAlongK && has_vector(pass)) store_shared(to, {});
      } else if (may_cross_end && from + kVectorBytes > end) {
        store_shared(to, load_bytes(from, bytes));
      } else {
        copy<kByHalves>(to, from, bytes);
      }
    };

    // An asynchronous copy of a part of a vector is safe at the operand's end too, but
    // compute-sanitizer reports it as a read of the whole vector.
    const char* from = next_ + further;
    if (from + (kPasses - 1) * pass_bytes_ + kVectorBytes <= end) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass, from += pass_bytes_) copy_pass(pass, from, false);
    } else {
#pragma unroll 1
      for (int pass = 0; pass < kPasses; ++pass, from += pass_bytes_) copy_pass(pass, from, true);
    }
  }

  // These are for the thread's vector of its first line.
  const char* next_;
  uint32_t to_;
  int shift_, before_vector_;  // in bytes, from the line's aligned start and from its first element
  int lines_;                  // from that line to the last in which the thread has a vector
  bool has_extra_vector_;

  uint32_t first_slice_;
  int64_t pass_bytes_;
  int line_bytes_;
  bool is_aligned_;  // whether no line of the block needs a shift
  bool by_halves_;   // whether that is because they are copied by halves
};
