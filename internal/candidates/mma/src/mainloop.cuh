// The loop along K. It has two pipelines: cp.async fills the stages that come after the one being
// multiplied, and ldmatrix loads the fragments of the step that comes after this one.
#pragma once

#include "e4m3.cuh"
#include "operand.cuh"

// What a warp multiplies in one step.
template <class Tile>
struct Fragments {
  uint4 a[Tile::kFragmentsOfA], b[Tile::kFragmentsOfB];

  __device__ void add_products(typename Tile::Sums& sums) const {
    if constexpr (Tile::kFP8) {
      widened(false).template multiply_as<__half>(sums);
      widened(true).template multiply_as<__half>(sums);
    } else {
      multiply_as<typename Tile::T>(sums);
    }
  }

 private:
  __device__ Fragments widened(bool odd) const {
    Fragments wide;
#pragma unroll
    for (int i = 0; i < Tile::kFragmentsOfA; ++i) wide.a[i] = widen(a[i], odd);
#pragma unroll
    for (int j = 0; j < Tile::kFragmentsOfB; ++j) wide.b[j] = widen(b[j], odd);
    return wide;
  }

  template <class T>
  __device__ void multiply_as(typename Tile::Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Tile::kFragmentsOfA; ++i) {
#pragma unroll
      for (int j = 0; j < Tile::kFragmentsOfB; ++j) {
        mma<T>(sums[i][2 * j], a[i], {b[j].x, b[j].y});
        mma<T>(sums[i][2 * j + 1], a[i], {b[j].z, b[j].w});
      }
    }
  }
};

template <class Tile>
class Mainloop {
  static_assert(Tile::kSteps % 2 == 0, "each stage must start with the first set of fragments");

 public:
  __device__ Mainloop(const ScaledGemm& g, int64_t top, int64_t left, char* shared)
      : shared_(shared), a_(g.a, top), b_(g.b, left), scales_(g, top, left), depth_(g.a.cols) {}

  // Adds the tile's products to the sums. The whole block must call it, and may then use the shared
  // memory for something else.
  __device__ void run(typename Tile::Sums& sums) {
    // Copies go on past the end of K, where they read nothing, so that no wait needs a special
    // case.
#pragma unroll
    for (int stage = 0; stage < kAhead; ++stage) {
      copy_next(stage * Tile::kStageBytes, depth_ - stage * Tile::kDepth);
    }
    await_next_stage();
    load_fragments(0);

#pragma unroll 1
    for (int k_left = depth_; k_left > 0; k_left -= Tile::kDepth) {
      if constexpr (Tile::kFP8) {
        typename Tile::Sums of_stage = {};
        multiply_stage(of_stage, k_left);
        scales_.promote(sums, of_stage);
      } else {
        multiply_stage(sums, k_left);
      }
    }
    await_copies<0>();
    __syncthreads();
  }

 private:
  static constexpr int kAhead = Tile::kStages - 1;

  __device__ void multiply_stage(typename Tile::Sums& sums, int k_left) {
#pragma unroll
    for (int step = 0; step < Tile::kSteps; ++step) {
      // The barrier comes before the last step's products, which then hide the next stage's first
      // loads. Once a warp is past it, any other warp may refill the stage that it has left.
      if (step == Tile::kSteps - 1) {
        scales_.load(shared_ + current_);
        await_next_stage();
        vacant_ = current_;
        current_ = current_ == kAhead * Tile::kStageBytes ? 0 : current_ + Tile::kStageBytes;
      }
      load_fragments((step + 1) % Tile::kSteps);
      if (step == 0) copy_next(vacant_, k_left - kAhead * Tile::kDepth);
      fragments_[step % 2].add_products(sums);
    }
  }

  __device__ void copy_next(int stage_offset, int k_left) {
    const uint32_t stage = shared_address(shared_) + stage_offset;
    a_.copy_next(stage, k_left);
    b_.copy_next(stage, k_left);
    scales_.copy_next(stage, k_left);
    commit_copies();
  }

  __device__ void await_next_stage() {
    await_copies<kAhead - 1>();
    __syncthreads();
  }

  __device__ void load_fragments(int step) {
    const uint32_t stage = shared_address(shared_) + current_;
    Fragments<Tile>& f = fragments_[step % 2];
#pragma unroll
    for (int i = 0; i < Tile::kFragmentsOfA; ++i) f.a[i] = a_.load_fragment(stage, step, i);
#pragma unroll
    for (int j = 0; j < Tile::kFragmentsOfB; ++j) f.b[j] = b_.load_fragment(stage, step, j);
  }

  char* shared_;
  Operand<Tile, Side::kA> a_;
  Operand<Tile, Side::kB> b_;
  std::conditional_t<Tile::kFP8, StageScales<Tile>, NoScales> scales_;
  int depth_;
  // The offsets of the stage that is being multiplied, and of the one that is to be filled next.
  int current_ = 0, vacant_ = kAhead * Tile::kStageBytes;
  Fragments<Tile> fragments_[2];
};
