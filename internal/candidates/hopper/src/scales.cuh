// The warp that loads the scales and the bias. They bypass TMA, which would need them aligned.
#pragma once

#include "jobs.cuh"

// The main loop's scale for weights whose own scales wait for the epilogue.
__device__ const float kOne = 1;

// Copies the scales of a job's slices into their stages. Along an axis that has one scale, the
// shift in Scales is so large that it leaves zero.
template <class T>
class SliceScaleLoader {
 public:
  // A position outside the operand takes the last scale, and its sums are never stored.
  __device__ SliceScaleLoader(const Params& p, const Job& job)
      : token_step_(step_of(p.token_scales)), strip_step_(step_of(p.weight_scales)) {
    const int k = job.first_slice * kSliceBytes;
    const int token = min(job.first_token, p.tokens - 1);
    tokens_ = p.token_scales.of(job.batch, token, k);
    last_token_ = int64_t(p.tokens - 1 - token) >> p.token_scales.outer_shift;

    const int weight = min(row_of_weight<T>(p, job, lane() * T::kStripWeights), p.weights - 1);
    strip_ = p.weights_scaled_by_row ? &kOne : p.weight_scales.of(job.batch, weight, k);
  }

  __device__ void load_next(Shared<T>& shared, int stage) {
    auto& scales = shared.scales[stage];
#pragma unroll
    for (int first = 0; first < T::kTokens; first += kWarp) {
      const int i = first + lane();
      if (i < T::kTokens) ptx::copy_async(&scales.tokens[i], tokens_ + min(i, last_token_));
    }
    if (lane() < T::kStrips) ptx::copy_async(&scales.strips[lane()], strip_);

    tokens_ += token_step_;
    strip_ += strip_step_;
  }

 private:
  // Returns the distance from one slice's scale to the next, which is zero unless they are by
  // block.
  static __device__ int step_of(const Scales& scales) {
    return (int64_t(kSliceBytes) >> scales.k_shift) * scales.k_step;
  }

  const float *tokens_, *strip_;
  const int token_step_, strip_step_;
  int last_token_;  // zero if the tokens share a scale; otherwise their scales are adjacent
};

// Carries the scale and the bias of each of a job's weights to the epilogue.
template <class T>
class WeightTermLoader {
 public:
  // Starts the loads. Nothing here uses their results, because that would wait for them.
  __device__ WeightTermLoader(const Params& p, const Job& job) : p_(p) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int weight = min(row_of_weight<T>(p, job, i * kWarp + lane()), p.weights - 1);
      const bool has_scale = T::kScaled && p.weights_scaled_by_row;
      scales_[i] = has_scale ? *p.weight_scales.of(job.batch, weight, 0) : 1;
      bias_bits_[i] = 0;
      if (!p.bias) continue;
      // A batch shares one bias, but each group has its own.
      const int at = T::kGrouped ? job.batch * p.weights + weight : weight;
      bias_bits_[i] = p.c.element == Element::kF32 ? static_cast<const uint32_t*>(p.bias)[at]
                                                   : static_cast<const uint16_t*>(p.bias)[at];
    }
  }

  __device__ void store(Shared<T>& shared) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int weight = i * kWarp + lane();
      if (weight < T::kWeights) shared.terms[weight] = {p_.alpha * scales_[i], bias(i)};
    }
  }

 private:
  static constexpr int kPerLane = (T::kWeights + kWarp - 1) / kWarp;

  __device__ float bias(int i) const {
    if (p_.c.element == Element::kBF16) return __ushort_as_bfloat16(bias_bits_[i]);
    if (p_.c.element == Element::kF16) return __ushort_as_half(bias_bits_[i]);
    return __uint_as_float(bias_bits_[i]);
  }

  const Params& p_;
  float scales_[kPerLane];
  uint32_t bias_bits_[kPerLane];
};

// Asks the L2 cache for a job's tile of what beta multiplies, so that the epilogue finds it there.
template <class T>
__device__ void prefetch_addend(const Params& p, const Job& job) {
  constexpr int kLineOutputs = 64;  // of 16 bits
  const int end_token = min(job.first_token + T::kTokens, end_token_of<T>(p, job));
  const int end_output = min(job.first_output + T::kOutputs, p.outputs);
#pragma unroll 1
  for (int token = job.first_token + lane(); token < end_token; token += kWarp) {
#pragma unroll 1
    for (int output = job.first_output; output < end_output; output += kLineOutputs) {
      const int64_t offset = p.c.offset(matrix_of_c<T>(job), token, output);
      ptx::prefetch(static_cast<const uint8_t*>(p.addend) + offset * sizeof(uint16_t));
    }
  }
}

template <class T>
__device__ void load_scales_and_biases(const Params& p, Shared<T>& shared) {
  ptx::follow_previous_kernel();
  Ring ring{Shared<T>::stages()};
  int job_parity = 0;
  for_each_job(p, shared, [&](const Job& job) {
    const WeightTermLoader<T> terms(p, job);
    if constexpr (T::kScaled) {
      SliceScaleLoader<T> scales(p, job);
#pragma unroll 1
      for (int slice = 0; slice < job.slices; ++slice, ring.advance()) {
        shared.empty[ring.index].wait(ring.parity ^ 1);
        if (slice == 0 || p.scales_change_along_k) scales.load_next(shared, ring.index);
        shared.full[ring.index].arrive_after_async_copies();
      }
    }
    shared.terms_empty.wait(job_parity ^ 1);
    if (!T::kGated && p.beta != 0 && p.c_plain) prefetch_addend<T>(p, job);
    terms.store(shared);
    shared.terms_full.arrive();
    job_parity ^= 1;
  });
  ptx::wait_for_async_copies();
}
