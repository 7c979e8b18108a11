// The epilogues, which turn one job's sums into elements of C. Each consumer warp rearranges its
// own sums in its own staging area, so that C is written in long runs, and waits for no other warp.
// Both do the same arithmetic, so C's alignment changes no bit.
#pragma once

#include "activation.cuh"
#include "jobs.cuh"
#include "shift.cuh"

// Returns two values as 16-bit elements, with the first in the low half.
__device__ inline uint32_t pack_pair(Element element, float x, float y) {
  if (element == Element::kBF16) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(x, y);
    return pair.x | uint32_t(pair.y) << 16;
  }
  const __half2_raw pair = __floats2half2_rn(x, y);
  return pair.x | uint32_t(pair.y) << 16;
}

__device__ inline float widen(Element element, uint16_t bits) {
  if (element == Element::kBF16) return __uint_as_float(uint32_t(bits) << 16);
  return __ushort_as_half(bits);
}

// The part of C that a warp has in one band.
template <class T>
struct Patch {
  static constexpr int kTokens = T::kSwapped ? T::kTokens : kWarpRows;
  static constexpr int kOutputs = (T::kSwapped ? kWarpRows : T::kWeights) / (T::kGated ? 2 : 1);
  // A gated tile's outputs are in its first sums, unless it is swapped. They are then in the sums
  // of each thread's upper row.
  static constexpr int kSums = T::kSwapped ? T::kSums : kOutputs / 2;

  __device__ Patch(const Params& p, const Job& job, Fragment<T>& fragment, int band)
      : batch(matrix_of_c<T>(job)),
        first_token(job.first_token + (T::kSwapped ? 0 : fragment.warp_top(band))),
        first_output(job.first_output + int(T::kSwapped ? fragment.warp * kOutputs : 0)),
        tokens(end_token_of<T>(p, job) - first_token),
        sums(fragment.sums[band]) {}

  // Returns the offset in C of a place in the patch.
  __device__ int64_t offset(const Matrix& c, int token, int output) const {
    return batch * c.batch_step + (first_token + token) * c.row_step + (first_output + output);
  }

  const int batch, first_token, first_output;
  const int tokens;  // that may be written, which can be more or fewer than the patch has
  float (&sums)[T::kSums];
};

// The epilogue for a plain C. If it is mapped, TMA writes it while the next job's main loop runs.
template <class T>
class PlainEpilogue {
 public:
  static constexpr int kBytes = Patch<T>::kTokens * Patch<T>::kOutputs * 2;

  __device__ PlainEpilogue(const Params& p, const Patch<T>& patch, uint8_t* staging)
      : p_(p), patch_(patch), staging_(staging) {}

  __device__ void run() const {
    const bool is_bf16 = p_.c.element == Element::kBF16;
    if constexpr (!T::kGated) {
      if (__builtin_expect(p_.beta != 0, false)) {
        stage_addend();
        is_bf16 ? add_addend<Element::kBF16>() : add_addend<Element::kF16>();
      }
      activate_all(p_.activation, patch_.sums);
    }
    is_bf16 ? stage<Element::kBF16>() : stage<Element::kF16>();
    if (__builtin_expect(!p_.c_mapped, false)) {
      store_unaligned();
    } else if (T::kGroupsDivideTokens && patch_.tokens < Patch<T>::kTokens) {
      store_to_end_of_group();
    } else {
      store();
    }
  }

 private:
  // The patch is staged as TMA's boxes. A box has all its tokens, and as many outputs as a swizzle
  // can span. param.go must agree.
  static constexpr int kBoxOutputs = gcd(Patch<T>::kOutputs, 64), kBoxRowBytes = 2 * kBoxOutputs;
  static constexpr int kBoxBytes = Patch<T>::kTokens * kBoxRowBytes;
  // Each two sums of the warp's threads are an 8×8 matrix, and one instruction moves this many.
  static constexpr int kMatrices = T::kSwapped ? 2 : 4;

  // Returns where eight outputs of a token are staged. The swizzle exchanges the 16-byte pieces of
  // a row, according to which 128 bytes hold them.
  __device__ uint8_t* place(unsigned token, unsigned output) const {
    const unsigned row = token * kBoxRowBytes, swizzle = row / 128 * 16 % kBoxRowBytes;
    return staging_ + output / kBoxOutputs * kBoxBytes + (row ^ swizzle ^ output % kBoxOutputs * 2);
  }

  // Returns the lane's row of the matrices that start with sum i.
  __device__ uint8_t* row_of_matrices(int i) const {
    if constexpr (T::kSwapped) return place(2 * i + lane() % 8, lane() & 8);
    return place(lane() % 16, 2 * i ^ lane() / 16 * 8);
  }

  // Calls visit with each 16 bytes of the patch that may be written: their index among the vectors
  // of a mapped C, and where they are staged.
  template <class Visit>
  __device__ void for_each_vector(Visit visit) const {
    constexpr int kVectorOutputs = 8, kRowVectors = Patch<T>::kOutputs / kVectorOutputs;
#pragma unroll 1
    for (int i = lane(); i < min(patch_.tokens, Patch<T>::kTokens) * kRowVectors; i += kWarp) {
      const int token = i / kRowVectors, output = i % kRowVectors * kVectorOutputs;
      if (patch_.first_output + output >= p_.outputs) continue;
      visit(patch_.offset(p_.c, token, output) / kVectorOutputs,
            reinterpret_cast<uint4*>(place(token, output)));
    }
  }

  __device__ void stage_addend() const {
    for_each_vector([&](int64_t index, uint4* staged) {
      ptx::copy_async(staged, static_cast<const uint4*>(p_.addend) + index);
    });
    ptx::wait_for_async_copies();
    __syncwarp();
  }

  template <Element kElement>
  __device__ void add_addend() const {
#pragma unroll
    for (int i = 0; i < Patch<T>::kSums; i += 2 * kMatrices) {
      uint32_t pairs[kMatrices];
      ptx::load_matrices(row_of_matrices(i), pairs);
#pragma unroll
      for (int j = 0; j < 2 * kMatrices; ++j) {
        float& sum = patch_.sums[i + j];
        sum = fmaf(p_.beta, widen(kElement, pairs[j / 2] >> j % 2 * 16), sum);
      }
    }
    __syncwarp();
  }

  template <Element kElement>
  __device__ void stage() const {
#pragma unroll
    for (int i = 0; i < Patch<T>::kSums; i += 2 * kMatrices) {
      uint32_t pairs[kMatrices];
#pragma unroll
      for (int j = 0; j < kMatrices; ++j) {
        pairs[j] = pack_pair(kElement, patch_.sums[i + 2 * j], patch_.sums[i + 2 * j + 1]);
      }
      ptx::store_matrices(row_of_matrices(i), pairs);
    }
  }

  __device__ void store() const {
    ptx::fence_for_tma();
    __syncwarp();
    if (ptx::elect_lane()) {
#pragma unroll
      for (int output = 0; output < Patch<T>::kOutputs; output += kBoxOutputs) {
        ptx::store_box(p_.c_map, {patch_.first_output + output, patch_.first_token, patch_.batch},
                       place(0, output));
      }
    }
  }

  // TMA stops at the end of C, but knows nothing of the end of a group.
  __device__ void store_to_end_of_group() const {
    __syncwarp();
    for_each_vector(
        [&](int64_t index, uint4* staged) { static_cast<uint4*>(p_.c.data)[index] = *staged; });
  }

  __device__ void store_unaligned() const {
    __syncwarp();
    const int outputs = min(p_.outputs - patch_.first_output, Patch<T>::kOutputs);
    if (patch_.tokens <= 0 || outputs <= 0) return;
    store_unaligned_rows<Patch<T>::kOutputs, kWarp>(
        static_cast<uint16_t*>(p_.c.data) + patch_.offset(p_.c, 0, 0), p_.c.row_step,
        min(patch_.tokens, Patch<T>::kTokens), outputs, lane(),
        [&](unsigned token, unsigned output) { return place(token, output); });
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
      for (unsigned i = lane() * kRun; i < kPassTokens * kOutputs; i += kWarp * kRun) {
        const int token = i / kOutputs, output = i % kOutputs;
        finish(*reinterpret_cast<const float4*>(place(token, output)), top + token, output);
      }
      __syncwarp();
    }
  }

 private:
  // A thread's two rows of tokens take turns, because a large tile has room for only one.
  static constexpr int kPassTokens = T::kSwapped ? T::kTokens : 8, kOutputs = Patch<T>::kOutputs;
  // A thread finishes this many neighbouring elements of C at a time.
  static constexpr int kRun = 4;

  // Returns where a sum is staged. Tokens exchange their runs of 8, to spread them over the banks.
  __device__ float* place(unsigned token, unsigned output) const {
    constexpr unsigned kSpread = gcd(kOutputs, 32);
    return staging_ + token * kOutputs + (output ^ token * 8 % kSpread);
  }

  __device__ void stage(int top) const {
    const float* const sums = patch_.sums;
#pragma unroll
    for (int i = 0; i < Patch<T>::kSums; ++i) {
      const int row = i / 2 % 2 * 8, col = Fragment<T>::col(i);
      if constexpr (T::kSwapped) {
        if (row < kOutputs) *place(col, row + lane() / 4) = sums[i];
      } else if (row == top && i % 2 == 0) {
        *reinterpret_cast<float2*>(place(lane() / 4, col)) = {sums[i], sums[i + 1]};
      }
    }
  }

  // Applies beta and the activation to a run, and stores the part of it that is inside C.
  __device__ void finish(float4 run, int token, int output) const {
    const Matrix& c = p_.c;
    const int64_t offset = patch_.offset(c, token, output);
    const int inside = p_.outputs - patch_.first_output - output;
    if (token >= patch_.tokens) return;

    float x[kRun] = {run.x, run.y, run.z, run.w};
    if constexpr (!T::kGated) {
      if (p_.beta != 0) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          if (i < inside) x[i] = fmaf(p_.beta, c.load(p_.addend, offset + i), x[i]);
        }
      }
      activate_all(p_.activation, x);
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
                           Fragment<T>& fragment) {
  if constexpr (T::kGated) apply_gate(fragment);
  uint8_t* const staging = shared.staging[fragment.warp].bytes;
  ptx::flush_stored_boxes();  // those of the last job, which may still be in the staging area
  __syncwarp();

  // A swapped and gated patch is too narrow for a swizzle.
  if constexpr (!(T::kSwapped && T::kGated)) {
    if (p.c_plain) {
#pragma unroll
      for (int band = 0; band < T::kBands; ++band) {
        PlainEpilogue<T>(p, {p, job, fragment, band}, staging + band * PlainEpilogue<T>::kBytes)
            .run();
      }
      return;
    }
  }
#pragma unroll
  for (int band = 0; band < T::kBands; ++band) {
    GeneralEpilogue<T>(p, {p, job, fragment, band}, staging).run();
  }
}
