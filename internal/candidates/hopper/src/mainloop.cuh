// The consumers' main loop, which multiplies the slices of one job.
#pragma once

#include "tiling.cuh"
#include "wgmma.cuh"

// A consumer's view of the ring of stages.
template <class T>
class StageReader {
 public:
  __device__ StageReader(const Params& p, Shared<T>& shared)
      : shared_(shared),
        ring_{Shared<T>::stages()},
        first_{uniform(ptx::MatrixDescriptor::of(&shared.stage(0)).start)},
        next_(first_),
        empty_(kept(lane() < p.sharers()
                        ? ptx::address_in_block(shared.empty, ptx::block_rank() ^ lane())
                        : 0)) {}

  struct Slice {
    int stage;
    ptx::MatrixDescriptor start;
  };

  __device__ int next_stage() const { return ring_.index; }
  __device__ bool is_next_full() const { return shared_.full[ring_.index].test(ring_.parity); }
  __device__ void wait_for_next() const { shared_.full[ring_.index].wait(ring_.parity); }

  // Returns the slice in the next stage, which must be full.
  __device__ Slice take() {
    const Slice slice = {ring_.index, next_};
    ring_.advance();
    next_ = first_.plus(ring_.index * sizeof(Stage<T>));
    return slice;
  }

  // Tells each producer that writes to a slice's stage that this warp has read it.
  __device__ void release(Slice slice) const {
    __syncwarp();
    if (empty_ != 0) ptx::Barrier::arrive_at(empty_ + slice.stage * sizeof(ptx::Barrier));
  }

 private:
  Shared<T>& shared_;
  Ring ring_;
  const ptx::MatrixDescriptor first_;
  ptx::MatrixDescriptor next_;
  // The first empty barrier of the block to which this lane reports, or zero if it reports to none.
  const uint32_t empty_;
};

// Zeroes the first rows of K in the next slice, in both operands, because either could hold a NaN.
// All the consumers must call it. The swizzle moves nothing from one row to another.
template <class T>
__device__ void clear_first_rows(Shared<T>& shared, const StageReader<T>& reader, int rows) {
  constexpr int kRowVectors = kSliceBytes / sizeof(uint4);
  reader.wait_for_next();
  uint4* const vectors = reinterpret_cast<uint4*>(&shared.stage(reader.next_stage()));
#pragma unroll 1
  for (int i = threadIdx.x; i < sizeof(Stage<T>) / sizeof(uint4); i += T::kConsumers) {
    if (i / kRowVectors % kSliceRows < rows) vectors[i] = {};
  }
  ptx::fence_for_tma();
  ptx::sync<kEveryConsumer, T::kConsumers>();
}

// Zeroes the tokens of the next slice, but for some elements of K. The others belong to
// neighbouring rows of an interleaved A, and could be NaN. All the consumers must call it.
template <class T>
__device__ void keep_tokens(Shared<T>& shared, const StageReader<T>& reader, int first, int end) {
  constexpr int kVectorElements = 8, kSwizzledRows = 8;
  reader.wait_for_next();
  uint16_t* const tokens = reinterpret_cast<uint16_t*>(shared.stage(reader.next_stage()).tokens);
#pragma unroll 1
  for (int i = threadIdx.x; i < T::kTokens * kSliceRows; i += T::kConsumers) {
    const int token = i / kSliceRows, k = i % kSliceRows;
    if (k < first || k >= end) tokens[i ^ token % kSwizzledRows * kVectorElements] = 0;
  }
  ptx::fence_for_tma();
  ptx::sync<kEveryConsumer, T::kConsumers>();
}

// The scales of a thread's sums, for one slice.
template <class T>
class SliceScales {
 public:
  __device__ void read(Shared<T>& shared, int stage, const Fragment<T>& fragment) {
    const auto& scales = shared.scales[stage];
#pragma unroll
    for (int band = 0; band < T::kBands; ++band) {
#pragma unroll
      for (int i = 0; i < T::kSums; ++i) {
        const int token = T::kSwapped ? fragment.col(i) : fragment.row(band, i);
        tokens_[band][token_of(i)] = scales.tokens[token];
      }
    }
#pragma unroll
    for (int strip = 0; strip < T::kStrips; ++strip) {
      strips_[strip] = scales.strips[strip];
    }
  }

  // Returns the scale of sum i of a band.
  __device__ float of(int band, int i) const {
    const int strip = T::kSwapped ? i / 2 % T::kStrips : i / 4 * 8 / T::kStripWeights;
    return tokens_[band][token_of(i)] * strips_[strip];
  }

 private:
  static __device__ int token_of(int i) { return T::kSwapped ? i / 4 * 2 + i % 2 : i / 2 % 2; }

  float tokens_[T::kBands][T::kSwapped ? T::kSums / 2 : 2], strips_[T::kStrips];
};

// Tensor cores add FP8 products with fewer bits than FP32 has. So each slice's product starts from
// zero, and is then promoted: added to the fragment in FP32. Scales that change along K are applied
// on the way. Others wait until the end, which makes a large tile several percent faster.
template <class T>
class MainLoop {
 public:
  __device__ MainLoop(const Params& p, Shared<T>& shared, StageReader<T>& reader,
                      Fragment<T>& fragment)
      : p_(p), shared_(shared), reader_(reader), fragment_(fragment) {}

  // Adds the products of the next slices in the ring to the fragment. There is at least one slice.
  __device__ void run(int slices) {
    if constexpr (!T::kScaled) {
      run_16_bit(slices);
    } else if (p_.scales_change_along_k) {
      run_fp8<true>(slices);
    } else {
      run_fp8<false>(slices);
    }
  }

 private:
  using Slice = typename StageReader<T>::Slice;
  using Sums = float[T::kSums];
  // A small tile often has few slices, and those that are left over are not double-buffered.
  static constexpr int kUnrolled = T::kIsSmall ? 4 : 8;

  // Returns the descriptor of an operand's part that starts k bytes into the slice.
  template <bool kTransposed>
  static __device__ uint64_t descriptor_at(ptx::MatrixDescriptor operand, int k) {
    if constexpr (!kTransposed) return operand.plus(k).bits();
    constexpr int kElementBytes = 2, kBoxBytes = kSliceRows * kSliceBytes;
    return operand.plus(k / kElementBytes * kSliceBytes).transposed_bits(kBoxBytes);
  }

  // Starts to multiply one band of a slice.
  __device__ void start(Slice slice, int band, Sums& sums, bool accumulate) const {
    constexpr int kWgmmaBytes = 32;  // of K, in one instruction
    const auto tokens = slice.start, weights = tokens.plus(offsetof(Stage<T>, weights));
    const auto rows = (T::kSwapped ? weights : tokens).plus(fragment_.band_top(band) * kSliceBytes);
    const auto cols = T::kSwapped ? tokens : weights;

    ptx::pin(sums);
    ptx::begin_wgmma_group();
#pragma unroll
    for (int k = 0; k < kSliceBytes; k += kWgmmaBytes) {
      wgmma<T::kRowsTransposed, T::kColsTransposed>(
          InputTypes<T::kRowType, T::kColType>(), sums, descriptor_at<T::kRowsTransposed>(rows, k),
          descriptor_at<T::kColsTransposed>(cols, k), accumulate || k > 0);
    }
    ptx::end_wgmma_group();
  }

  // 16-bit products are summed in FP32 by the tensor cores themselves.
  __device__ void run_16_bit(int slices) {
    Slice previous = {};
#pragma unroll 1
    for (int i = 0; i < slices; ++i) {
      reader_.wait_for_next();
      const Slice slice = reader_.take();
#pragma unroll
      for (int band = 0; band < T::kBands; ++band) start(slice, band, fragment_.sums[band], true);
      ptx::wait_for_wgmma<T::kBands>();
      if (i > 0) reader_.release(previous);
      previous = slice;
    }
    ptx::wait_for_wgmma<0>();
    reader_.release(previous);
#pragma unroll
    for (Sums& sums : fragment_.sums) ptx::pin(sums);
  }

  template <bool kScaleEachSlice>
  __device__ void run_fp8(int slices) {
    if constexpr (!kScaleEachSlice) {
      reader_.wait_for_next();
      read_next_scales();
      is_next_full_ = true;
    }
    if constexpr (T::kDoubleBuffered) {
#pragma unroll 1
      for (; slices >= kUnrolled; slices -= kUnrolled) multiply_unrolled<kScaleEachSlice>();
    }
#pragma unroll 1
    for (; slices > 0; --slices) multiply<kScaleEachSlice>();

    if constexpr (!kScaleEachSlice) {
#pragma unroll
      for (int band = 0; band < T::kBands; ++band) {
#pragma unroll
        for (int i = 0; i < T::kSums; ++i) fragment_.sums[band][i] *= scales_.of(band, i);
      }
    }
  }

  // Multiplies one slice. The tensor cores wait while a warpgroup promotes, unless another keeps
  // them busy.
  template <bool kScaleEachSlice>
  __device__ void multiply() {
    const Slice slice = acquire<kScaleEachSlice>();
    const SliceScales<T> scales = scales_;
#pragma unroll
    for (int band = 0; band < T::kBands; ++band) {
      Sums product;
      start(slice, band, product, false);
      band + 1 < T::kBands ? ptx::wait_for_wgmma<0>() : finish(slice);
      promote<kScaleEachSlice>(product, band, scales);
    }
  }

  // Multiplies kUnrolled slices. Two products take turns, so that one is promoted while the other
  // is computed. ptxas serializes every WGMMA if one is left running around a loop, so the last
  // slice is promoted with no overlap.
  template <bool kScaleEachSlice>
  __device__ void multiply_unrolled() {
    Sums products[2];
    Slice slice = acquire<kScaleEachSlice>();
    start(slice, 0, products[0], false);
#pragma unroll
    for (int i = 0; i < kUnrolled; ++i) {
      const SliceScales<T> scales = scales_;
      if (i + 1 < kUnrolled) {
        const Slice finished = slice;
        slice = acquire<kScaleEachSlice>();
        start(slice, 0, products[(i + 1) % 2], false);
        ptx::wait_for_wgmma<1>();
        reader_.release(finished);
      } else {
        finish(slice);
      }
      promote<kScaleEachSlice>(products[i % 2], 0, scales);
    }
  }

  // Waits for the next slice, and reads its scales if each slice has its own.
  template <bool kScaleEachSlice>
  __device__ Slice acquire() {
    if (!is_next_full_) reader_.wait_for_next();
    is_next_full_ = false;
    if (kScaleEachSlice) read_next_scales();
    return reader_.take();
  }

  // Waits for every product of a slice, and releases it. Shared memory is slow to answer while
  // WGMMA reads it, so this also asks about the next slice. The promotion then hides that wait.
  __device__ void finish(Slice slice) {
    ptx::wait_for_wgmma<0>();
    reader_.release(slice);
    is_next_full_ = reader_.is_next_full();
  }

  __device__ void read_next_scales() { scales_.read(shared_, reader_.next_stage(), fragment_); }

  template <bool kScaleEachSlice>
  __device__ void promote(Sums& product, int band, const SliceScales<T>& scales) {
    ptx::pin(product);
#pragma unroll
    for (int i = 0; i < T::kSums; ++i) {
      float& sum = fragment_.sums[band][i];
      sum = kScaleEachSlice ? fmaf(product[i], scales.of(band, i), sum) : sum + product[i];
    }
  }

  const Params& p_;
  Shared<T>& shared_;
  StageReader<T>& reader_;
  Fragment<T>& fragment_;
  SliceScales<T> scales_;  // the last that were read
  bool is_next_full_ = false;
};
