// Moves rows that are not aligned by aligned vectors, each of which takes its bytes from two
// others.
#pragma once

#include <cstdint>

// Returns the 16 bytes that start some bytes into low, and go on into high.
__device__ inline uint4 shifted(uint4 low, uint4 high, unsigned bytes) {
  // Registers cannot be indexed, so the words move down in two steps, and the bytes in a third.
  uint32_t w[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) w[i] = bytes & 8 ? w[i + 2] : w[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) w[i] = bytes & 4 ? w[i + 1] : w[i];
  const auto word = [&](int i) { return __funnelshift_r(w[i], w[i + 1], 8 * bytes); };
  return {word(0), word(1), word(2), word(3)};
}

// Copies rows of up to kCols 16-bit elements from shared memory to any addresses in global memory.
// All of a row but its two ends goes in aligned vectors, and so in whole sectors.
//
// kThreads threads call it, each with its own number. place(row, col) returns where the 8 elements
// from a column that is a multiple of 8 lie in shared memory.
template <int kCols, int kThreads, class Place>
__device__ void store_unaligned_rows(uint16_t* to, int64_t row_step, int rows, int cols, int thread,
                                     Place place) {
  constexpr unsigned kVector = 8, kRowVectors = kCols / kVector;
  // A row's head is the elements before its first aligned address.
  const auto head_of = [](const uint16_t* row) {
    return int(-reinterpret_cast<uintptr_t>(row) / sizeof(uint16_t) % kVector);
  };

#pragma unroll 4
  for (unsigned i = thread; i < rows * kRowVectors; i += kThreads) {
    const unsigned row = i / kRowVectors, col = i % kRowVectors * kVector;
    uint16_t* const start = to + row * row_step;
    const int head = head_of(start);
    const uint4 low = *reinterpret_cast<const uint4*>(place(row, col));
    const uint4 high =
        *reinterpret_cast<const uint4*>(place(row, min(col + kVector, kCols - kVector)));
    if (head + col + kVector <= cols) {
      __stwb(reinterpret_cast<uint4*>(start + head + col), shifted(low, high, 2 * head));
    }
  }

  // The head and the tail each have fewer elements than a vector.
#pragma unroll 2
  for (unsigned i = thread; i < rows * kVector; i += kThreads) {
    const unsigned row = i / kVector, element = i % kVector;
    uint16_t* const start = to + row * row_step;
    const unsigned head = min(head_of(start), cols), tail = cols - (cols - head) % kVector;
    const auto store = [&](unsigned col) {
      start[col] =
          reinterpret_cast<const uint16_t*>(place(row, col / kVector * kVector))[col % kVector];
    };
    if (element < head) store(element);
    if (tail + element < cols) store(tail + element);
  }
}
