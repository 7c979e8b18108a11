// The parameter that all of the family's kernels share, and what they do with a finished sum.
#pragma once

#include "divisor.cuh"
#include "matrix.cuh"

constexpr int kWarp = 32;

// launch.go mirrors this struct. Every size fits in 31 bits, and so does the number of C's elements
// unless the kernel is tiled and K is not split.
struct Params {
  Gemm g;
  // Under split-K, the workspace holds a packed FP32 product for each split.
  float* partials;
  // These follow the last bytes of A and B.
  const char *end_of_a, *end_of_b;
  // The tiled kernel divides by the tiles across and down C, and the others by its elements.
  Divisor across, down, splits;
  uint32_t split_depth;
  uint32_t log2_lanes;  // of the threads that share a sum, in the kernel dot

  // Returns the number of the products' elements.
  __device__ uint32_t sums() const { return g.c.size(); }
};

// Under programmatic dependent launch, the previous kernel may still be running until this returns.
__device__ inline void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The place of one element of the packed products.
struct Place {
  __device__ Place(const Params& p, uint32_t index) : col(index) {
    row = p.across.divide(col);
    batch = p.down.divide(row);
  }

  __device__ void finish(const Gemm& g, float sum) const {
    g.finish(g.c.offset(batch, row, col), col, sum);
  }

  uint32_t batch, row, col;
};
