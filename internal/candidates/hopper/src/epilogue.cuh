// The epilogues, which turn one job's sums into elements of C. Each consumer warp rearranges its
// own sums in its own staging area, so that C is written in long runs, and waits for no other warp.
#pragma once

#include "jobs.cuh"

// Returns two values as 16-bit elements, with the first in the low half.
__device__ inline uint32_t pack_pair(Element element, float x, float y) {
  if (element == Element::kBF16) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(x, y);
    return pair.x | uint32_t(pair.y) << 16;
  }
  const __half2_raw pair = __floats2half2_rn(x, y);
  return pair.x | uint32_t(pair.y) << 16;
}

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

// The part of C that a warp has in one band.
template <class T>
struct Patch {
  static constexpr int kTokens = T::kSwapped ? T::kTokens : kWarpRows;
  static constexpr int kWeights = T::kSwapped ? kWarpRows : T::kWeights;

  __device__ Patch(const Job& job, const Fragment<T>& fragment, int band)
      : batch(T::kGroupsDivideTokens ? 0 : job.batch),
        first_token(job.first_token + (T::kSwapped ? 0 : fragment.warp_top(band))),
        first_weight(job.first_weight + (T::kSwapped ? fragment.warp_top(band) : 0)),
        end_of_group(job.end_row),
        sums(fragment.sums[band]) {}

  // Returns the offset in C of a place in the patch.
  __device__ int64_t offset(const Matrix& c, int token, int weight) const {
    return batch * c.batch_step + (first_token + token) * c.row_step + (first_weight + weight);
  }

  // Returns the first token that the job must not write. Those from there on are outside C, or
  // belong to other groups.
  __device__ int end_token(const Params& p) const {
    return T::kGroupsDivideTokens ? end_of_group : p.tokens;
  }

  const int batch, first_token, first_weight, end_of_group;
  const float (&sums)[T::kSums];
};

// The epilogue for a plain C. TMA writes it while the next job's main loop runs.
template <class T>
class PlainEpilogue {
 public:
  static constexpr int kBytes = Patch<T>::kTokens * Patch<T>::kWeights * 2;

  __device__ PlainEpilogue(const Params& p, const Patch<T>& patch, uint8_t* staging)
      : p_(p), patch_(patch), staging_(staging) {}

  __device__ void run() const {
    p_.c.element == Element::kBF16 ? stage<Element::kBF16>() : stage<Element::kF16>();
    // TMA stops at the end of C, but knows nothing of the end of a group.
    const int tokens = patch_.end_token(p_) - patch_.first_token;
    if (T::kGroupsDivideTokens && tokens < Patch<T>::kTokens) {
      store_first(tokens);
    } else {
      store();
    }
  }

 private:
  // The patch is staged as TMA's boxes. A box has all its tokens, and as many weights as a swizzle
  // can span. param.go must agree.
  static constexpr int kBoxWeights = gcd(Patch<T>::kWeights, 64), kBoxRowBytes = 2 * kBoxWeights;
  static constexpr int kBoxBytes = Patch<T>::kTokens * kBoxRowBytes;

  // Returns where eight weights of a token are staged. The swizzle exchanges the 16-byte pieces of
  // a row, according to which 128 bytes hold them.
  __device__ uint8_t* place(unsigned token, unsigned weight) const {
    const unsigned row = token * kBoxRowBytes, swizzle = row / 128 * 16 % kBoxRowBytes;
    return staging_ + weight / kBoxWeights * kBoxBytes + (row ^ swizzle ^ weight % kBoxWeights * 2);
  }

  // Each four sums of the warp's threads are two 8×8 matrices.
  template <Element kElement>
  __device__ void stage() const {
    const auto pair = [&](int i) {
      return pack_pair(kElement, patch_.sums[i], patch_.sums[i + 1]);
    };
#pragma unroll
    for (int i = 0; i < T::kSums; i += T::kSwapped ? 4 : 8) {
      if constexpr (T::kSwapped) {
        ptx::store_transposed(place(2 * i + lane() % 8, lane() & 8), pair(i), pair(i + 2));
      } else {
        ptx::store_matrices(place(lane() % 16, 2 * i ^ lane() / 16 * 8),
                            {pair(i), pair(i + 2), pair(i + 4), pair(i + 6)});
      }
    }
  }

  __device__ void store() const {
    ptx::fence_for_tma();
    __syncwarp();
    if (ptx::elect_lane()) {
#pragma unroll
      for (int weight = 0; weight < Patch<T>::kWeights; weight += kBoxWeights) {
        ptx::store_box(p_.c_map, {patch_.first_weight + weight, patch_.first_token, patch_.batch},
                       place(0, weight));
      }
    }
  }

  // Stores only the first tokens, with ordinary stores.
  __device__ void store_first(int tokens) const {
    constexpr int kVectorWeights = 8, kRowVectors = Patch<T>::kWeights / kVectorWeights;
    __syncwarp();
#pragma unroll 1
    for (int i = lane(); i < tokens * kRowVectors; i += kWarp) {
      const int token = i / kRowVectors, weight = i % kRowVectors * kVectorWeights;
      if (patch_.first_weight + weight >= p_.weights) continue;
      uint16_t* const to = static_cast<uint16_t*>(p_.c.data) + patch_.offset(p_.c, token, weight);
      *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(place(token, weight));
    }
  }

  const Params& p_;
  const Patch<T>& patch_;
  uint8_t* const staging_;
};

// The epilogue for any C. It stages the sums in FP32, so that one short loop serves them all.
template <class T>
class GeneralEpilogue {
 public:
  __device__ GeneralEpilogue(const Params& p, const Patch<T>& patch, uint8_t* staging)
      : p_(p), patch_(patch), staging_(reinterpret_cast<float*>(staging)) {}

  __device__ void run() const {
#pragma unroll
    for (int top = 0; top < Patch<T>::kTokens; top += kPassTokens) {
      stage(top);
      __syncwarp();
#pragma unroll 1
      for (unsigned i = lane() * kRun; i < kPassTokens * kWeights; i += kWarp * kRun) {
        const int token = i / kWeights, weight = i % kWeights;
        finish(*reinterpret_cast<const float4*>(place(token, weight)), top + token, weight);
      }
      __syncwarp();
    }
  }

 private:
  // A thread's two rows of tokens take turns, because a large tile has room for only one.
  static constexpr int kPassTokens = T::kSwapped ? T::kTokens : 8, kWeights = Patch<T>::kWeights;
  // A thread finishes this many neighbouring elements of C at a time.
  static constexpr int kRun = 4;

  // Returns where a sum is staged. Tokens exchange their runs of 8, to spread them over the banks.
  __device__ float* place(unsigned token, unsigned weight) const {
    constexpr unsigned kSpread = gcd(kWeights, 32);
    return staging_ + token * kWeights + (weight ^ token * 8 % kSpread);
  }

  __device__ void stage(int top) const {
    const float* const sums = patch_.sums;
#pragma unroll
    for (int i = 0; i < T::kSums; ++i) {
      const int row = i / 2 % 2 * 8, col = Fragment<T>::col(i);
      if constexpr (T::kSwapped) {
        *place(col, row + lane() / 4) = sums[i];
      } else if (row == top && i % 2 == 0) {
        *reinterpret_cast<float2*>(place(lane() / 4, col)) = {sums[i], sums[i + 1]};
      }
    }
  }

  // Applies beta and the activation to a run, and stores the part of it that is inside C.
  __device__ void finish(float4 run, int token, int weight) const {
    const Matrix& c = p_.c;
    const int64_t offset = patch_.offset(c, token, weight);
    const int inside = p_.weights - patch_.first_weight - weight;
    if (patch_.first_token + token >= patch_.end_token(p_)) return;

    float x[kRun] = {run.x, run.y, run.z, run.w};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (p_.beta != 0 && i < inside) x[i] += p_.beta * c.load(offset + i);
      x[i] = activate(p_.activation, x[i]);
    }

    if (inside < kRun || !p_.c_rows_aligned) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (i < inside) c.store(offset + i, x[i]);
      }
    } else if (c.element == Element::kF32) {
      static_cast<float4*>(c.data)[offset / kRun] = {x[0], x[1], x[2], x[3]};
    } else {
      static_cast<uint2*>(c.data)[offset / kRun] = {pack_pair(c.element, x[0], x[1]),
                                                    pack_pair(c.element, x[2], x[3])};
    }
  }

  const Params& p_;
  const Patch<T>& patch_;
  float* const staging_;
};

template <class T>
__device__ void store_sums(const Params& p, Shared<T>& shared, const Job& job,
                           const Fragment<T>& fragment) {
  uint8_t* const staging = shared.staging[fragment.warp].bytes;
  ptx::flush_stored_boxes();  // those of the last job, which may still be in the staging area
  __syncwarp();
  if (p.c_plain) {
#pragma unroll
    for (int band = 0; band < T::kBands; ++band) {
      PlainEpilogue<T>(p, {job, fragment, band}, staging + band * PlainEpilogue<T>::kBytes).run();
    }
  } else {
#pragma unroll
    for (int band = 0; band < T::kBands; ++band) {
      GeneralEpilogue<T>(p, {job, fragment, band}, staging).run();
    }
  }
}
