// What happens to a thread's sums in its registers, between the main loop and the stores.
#pragma once

#include "tiling.cuh"

// Multiplies each sum by alpha and by its weight's row scale, and adds its weight's bias.
template <class T>
__device__ void apply_terms(const Shared<T>& shared, Fragment<T>& fragment) {
#pragma unroll
  for (int band = 0; band < T::kBands; ++band) {
#pragma unroll
    for (int i = 0; i < T::kSums; ++i) {
      const float2 terms = shared.terms[T::kSwapped ? fragment.row(band, i) : fragment.col(i)];
      fragment.sums[band][i] = fmaf(fragment.sums[band][i], terms.x, terms.y);
    }
  }
}

// Replaces the sums of the gate with the outputs of SwiGLU.
template <class T>
__device__ void apply_gate(Fragment<T>& fragment) {
  constexpr int kToUp = T::kSwapped ? 2 : T::kSums / 2;
#pragma unroll
  for (auto& sums : fragment.sums) {
#pragma unroll
    for (int i = 0; i < T::kSums; ++i) {
      if (i / kToUp % 2 == 0) sums[i] = silu(sums[i]) * sums[i + kToUp];
    }
  }
}

// The tanh form of GELU, written as a sigmoid. That takes a third of tanhf's instructions.
__device__ inline float gelu(float x) {
  constexpr float kLinear = 1.5957691216f * kLog2E, kCubic = 0.044715f * kLinear;
  return times_sigmoid_base2(x, x * fmaf(kCubic, x * x, kLinear));
}

// Applies any activation but SwiGLU. The branches are outside the loops, so that only one runs.
template <int kCount>
__device__ void activate_all(Activation activation, float (&x)[kCount]) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = function(x[i]);
  };
  if (__builtin_expect(activation == Activation::kNone, true)) return;
  if (activation == Activation::kReLU) {
    apply([](float x) { return x < 0 ? 0 : x; });
  } else if (activation == Activation::kGELU) {
    apply([](float x) { return gelu(x); });
  } else {
    apply([](float x) { return silu(x); });
  }
}
