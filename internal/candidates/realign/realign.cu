// Copies matrices between any two alignments at the speed of memory, padding them with zeros.
//
// The kernel moves 16-bit units, so an FP32 element counts as two. A thread builds one aligned
// 16-byte vector of the destination from the two aligned vectors of the source that hold its bytes.
// The next thread reads one of those two as well, so DRAM serves each vector only once.
#include "matrix.cuh"

struct Copy {
  Matrix from, to;
  int64_t span;          // units in the source; nothing outside them is read
  uint32_t row_vectors;  // vectors that one row of the destination can touch
  uint32_t vectors;      // vectors in all rows of the destination
  uint32_t first_block;
};

// One launch makes several copies, each on its own run of blocks.
constexpr int kCopies = 4;
struct Copies {
  Copy copy[kCopies];
};

namespace {

constexpr int kThreads = 256, kEach = 2, kUnits = 8, kWords = 4;

// One vector of the destination, and the source data that has been loaded for it.
struct Vector {
  uint16_t* to;
  int64_t col;  // column of the first unit; negative if the row starts inside this vector
  uint4 low, high;
  int shift;
};

__device__ int misalignment(const uint16_t* address) {
  return reinterpret_cast<uintptr_t>(address) / sizeof(uint16_t) % kUnits;
}

// Returns the aligned vector at an offset, with zeros for whatever is outside the source.
__device__ uint4 load(const Copy& c, int64_t offset) {
  const uint16_t* from = static_cast<const uint16_t*>(c.from.data) + offset;
  if (offset >= 0 && offset + kUnits <= c.span) return __ldg(reinterpret_cast<const uint4*>(from));
  uint32_t words[kWords] = {};
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    if (offset + i >= 0 && offset + i < c.span)
      words[i / 2] |= uint32_t(__ldg(from + i)) << i % 2 * 16;
  }
  return {words[0], words[1], words[2], words[3]};
}

__device__ Vector fetch(const Copy& c, uint32_t vector) {
  const uint32_t rows = c.to.rows, line = vector / c.row_vectors;
  const uint32_t batch = line / rows, row = line % rows;
  uint16_t* start = static_cast<uint16_t*>(c.to.data) + c.to.offset(batch, row, 0);
  Vector p{};
  p.col = int64_t(vector % c.row_vectors) * kUnits - misalignment(start);
  p.to = start + p.col;
  if (row < c.from.rows) {
    const int64_t offset = c.from.offset(batch, row, 0) + p.col;
    p.shift = misalignment(static_cast<const uint16_t*>(c.from.data) + offset);
    p.low = load(c, offset - p.shift);
    if (p.shift != 0) p.high = load(c, offset - p.shift + kUnits);
  }
  return p;
}

__device__ void store(const Copy& c, const Vector& p) {
  // Shift by one bit of p.shift at a time. Indexing by p.shift would put w in local memory.
  uint32_t w[2 * kWords] = {p.low.x,  p.low.y,  p.low.z,  p.low.w,
                            p.high.x, p.high.y, p.high.z, p.high.w};
#pragma unroll
  for (int i = 0; i < kWords + 2; ++i) w[i] = p.shift & 4 ? w[i + 2] : w[i];
#pragma unroll
  for (int i = 0; i < kWords + 1; ++i) w[i] = p.shift & 2 ? w[i + 1] : w[i];
#pragma unroll
  for (int i = 0; i < kWords; ++i) w[i] = __funnelshift_r(w[i], w[i + 1], p.shift % 2 * 16);

  if (p.col + kUnits > c.from.cols) {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (p.col + i >= c.from.cols) w[i / 2] &= i % 2 ? 0x0000ffff : 0xffff0000;
    }
  }
  if (p.col >= 0 && p.col + kUnits <= c.to.cols) {
    __stwb(reinterpret_cast<uint4*>(p.to), uint4{w[0], w[1], w[2], w[3]});
    return;
  }
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    if (p.col + i >= 0 && p.col + i < c.to.cols) p.to[i] = w[i / 2] >> i % 2 * 16;
  }
}

__device__ void copy(const Copy& c) {
  const uint32_t first = (blockIdx.x - c.first_block) * kEach * kThreads + threadIdx.x;
  Vector vectors[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kThreads < c.vectors) vectors[i] = fetch(c, first + i * kThreads);
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kThreads < c.vectors) store(c, vectors[i]);
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads) realign(Copies all) {
#pragma unroll
  for (int i = kCopies - 1; i >= 0; --i) {
    if (all.copy[i].vectors != 0 && blockIdx.x >= all.copy[i].first_block) return copy(all.copy[i]);
  }
}
