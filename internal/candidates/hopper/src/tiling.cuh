// How a block's work is divided: its compile-time tile, its shared memory and its registers.
#pragma once

#include "params.cuh"

constexpr int kWarp = 32, kWarpgroup = 4 * kWarp;
// WGMMA multiplies 64 rows at a time, and a warp holds the sums of 16 of them.
constexpr int kWgmmaRows = 64, kWarpRows = 16;
// A slice is 128 bytes of K: the width of TMA's widest swizzle, and one block of FP8's scales.
constexpr int kSliceBytes = 128;
// An operand of 16 bits may instead be transposed, so that K numbers its rows in memory. A slice of
// it is then some square boxes, each of this many rows of K by as many tokens or weights.
constexpr int kSliceRows = 64;
constexpr int kMaxSmallTileSums = 8192, kMaxClusterSize = 8;

// The block's named barriers, by who takes part.
constexpr int kEveryWarp = 1, kLoadingWarps = 2, kEveryConsumer = 3;

__device__ inline unsigned lane() { return threadIdx.x % kWarp; }

// Returns a value on which all the lanes agree, in a way that tells the compiler so. TMA and WGMMA
// take their operands from uniform registers, and would otherwise run in a loop over the lanes.
__device__ inline uint32_t uniform(uint32_t value) { return __shfl_sync(~0u, value, 0); }

// Returns a value in a way that hides where it came from. The compiler then keeps it in a register,
// and does not compute it again in every turn of a loop.
__device__ inline uint32_t kept(uint32_t value) { return __shfl_sync(~0u, value, lane()); }

__host__ __device__ constexpr int gcd(int a, int b) { return b == 0 ? a : gcd(b, a % b); }

// The kind of GEMM that a kernel computes. A grouped one has the layout nt, nn or tn.
// interleave.go describes the last form.
enum class Form { kBatch, kGroupedNT, kGroupedNN, kGroupedTN, kInterleavedNN };

// The compile-time description of one kernel. tiles.go has the table of them.
template <Form GemmForm, bool Gated, Element TokenType, Element WeightType, int Tokens, int Weights,
          int Threads, int BlocksPerSM, bool DoubleBuffered>
struct Tile {
  static constexpr bool kInterleaved = GemmForm == Form::kInterleavedNN;
  static constexpr bool kGrouped = GemmForm != Form::kBatch && !kInterleaved;
  static constexpr bool kGroupsDivideK = GemmForm == Form::kGroupedTN;
  static constexpr bool kGroupsDivideTokens = kGrouped && !kGroupsDivideK;
  static constexpr bool kTokensTransposed = kGroupsDivideK;
  static constexpr bool kWeightsTransposed =
      GemmForm != Form::kBatch && GemmForm != Form::kGroupedNT;

  static constexpr int kTokens = Tokens, kWeights = Weights, kBlocksPerSM = BlocksPerSM;
  static constexpr bool kScaled = TokenType == Element::kE4M3 || TokenType == Element::kE5M2;
  // Whether a warpgroup promotes one slice's sums while the tensor cores work on the next.
  static constexpr bool kDoubleBuffered = DoubleBuffered;

  // WGMMA's rows come in 64s and its columns in 8s, so few tokens must be the columns.
  static constexpr bool kSwapped = kTokens < kWgmmaRows;
  static constexpr int kRows = kSwapped ? kWeights : kTokens;
  static constexpr int kCols = kSwapped ? kTokens : kWeights;
  static constexpr Element kRowType = kSwapped ? WeightType : TokenType;
  static constexpr Element kColType = kSwapped ? TokenType : WeightType;
  static constexpr bool kRowsTransposed = kSwapped ? kWeightsTransposed : kTokensTransposed;
  static constexpr bool kColsTransposed = kSwapped ? kTokensTransposed : kWeightsTransposed;

  // The consumers are one or two warpgroups, and each computes kBands bands of 64 rows. A thread
  // holds kSums sums of each band.
  static constexpr int kConsumers = kRows > kWgmmaRows ? 2 * kWarpgroup : kWarpgroup;
  static constexpr int kBands = kRows / kWgmmaRows / (kConsumers / kWarpgroup);
  static constexpr int kSums = kCols / 2;
  // Two more warps load the operands and the scales. They get a warpgroup to themselves if the
  // consumers need their registers.
  static constexpr int kThreads = Threads, kConsumerWarps = kConsumers / kWarp;
  static constexpr int kLoadingWarps = Threads / kWarp - kConsumerWarps;
  static constexpr bool kMovesRegisters = Threads == kConsumers + kWarpgroup;

  // For SwiGLU, the tile's weights are runs of the gate and of the up projection in turn. A run is
  // as long as it can be if one thread is to hold both sums of each output.
  static constexpr bool kGated = Gated;
  static constexpr int kOutputs = kGated ? kWeights / 2 : kWeights;
  static constexpr int kRunWeights = kGated && kSwapped ? kWarpRows / 2 : kOutputs;

  // A tile's weights may straddle blocks of 128 that have different scales, but a strip never does.
  // A swapped tile's runs all have the scales of its first two.
  static constexpr int kStripWeights = gcd(kRunWeights, 128);
  static constexpr int kStrips = kWeights / (kSwapped ? kOutputs : kStripWeights);

  // Each consumer warp has a staging area. A small tile's hold FP32 sums, and so can serve split-K,
  // which needs one for each split. A large tile's hold 16 bits, to leave more room for the ring.
  static constexpr bool kIsSmall = kTokens * kWeights <= kMaxSmallTileSums;
  static constexpr int kStagingAreas = kSwapped ? kMaxClusterSize : kConsumerWarps;
  static constexpr int kStagingBytes = kBands * kWarpRows * (kIsSmall ? 4 * kCols : 2 * kOutputs);
  static constexpr int kMaxSplits = kIsSmall ? kStagingAreas : 1;

  static_assert(kSwapped ? 128 % kOutputs == 0 : kOutputs % 16 == 0);
  static_assert(!kGated || !kWeightsTransposed);
  static_assert(kBands == 1 || !(kDoubleBuffered || kIsSmall));
  static_assert(!kTokensTransposed || kTokens % kSliceRows == 0);
  static_assert(!kWeightsTransposed || (kWeights % kSliceRows == 0 && !kScaled));
};

// One slice of a tile's operands.
template <class T>
struct alignas(1024) Stage {
  uint8_t tokens[T::kTokens][kSliceBytes];
  uint8_t weights[T::kWeights][kSliceBytes];
};

// Where a consumer warp rearranges its sums.
template <class T>
struct Staging {
  uint8_t bytes[T::kStagingBytes];
};

// The start of a block's shared memory. The rest holds as many stages as fit.
template <class T>
struct alignas(1024) Shared {
  static constexpr int kMaxBytes = 227 << 10;
  static constexpr int kStagesInMaxBytes = kMaxBytes / sizeof(Stage<T>);
  static constexpr int kMaxStages = kStagesInMaxBytes < 16 ? kStagesInMaxBytes : 16;

  Staging<T> staging[T::kStagingAreas];
  // A weight's terms are what the epilogue multiplies its sums by (x), and then adds to them (y).
  // They are full once the scale warp has written a job's, and empty once the consumers have read
  // them.
  alignas(16) float2 terms[T::kWeights];
  ptx::Barrier terms_full, terms_empty;
  // Under split-K, it counts the bytes that the cluster's blocks have sent to staging.
  ptx::Barrier exchanged;

  // A stage is full when its slice has arrived, and empty when every consumer has read it.
  ptx::Barrier full[kMaxStages], empty[kMaxStages];
  struct alignas(8) {
    float tokens[T::kTokens], strips[T::kStrips];
  } scales[T::kScaled ? kMaxStages : 1];

  // A grouped GEMM's table of groups comes next, and then the stages.
  static constexpr int kTableBytes = T::kGrouped ? (sizeof(GroupTable) + 1023) / 1024 * 1024 : 0;
  __device__ GroupTable& groups() { return *reinterpret_cast<GroupTable*>(this + 1); }
  __device__ Stage<T>& stage(int i) {
    return reinterpret_cast<Stage<T>*>(reinterpret_cast<uint8_t*>(this + 1) + kTableBytes)[i];
  }

  static __device__ int stages() {
    // The driver keeps 1 KiB of the SM's 228 for each block.
    constexpr int kLeastBytes = (228 / T::kBlocksPerSM - 1) << 10;
    constexpr uint32_t kFixedBytes = sizeof(Shared) + kTableBytes, kStageBytes = sizeof(Stage<T>);
    static_assert(kFixedBytes + 3 * kStageBytes <= kLeastBytes, "three stages must fit");
    return min(int((ptx::dynamic_shared_bytes() - kFixedBytes) / kStageBytes), kMaxStages);
  }
};

// A position in the ring of stages, and the parity of the lap.
struct Ring {
  int stages, index = 0, parity = 0;

  __device__ void advance() {
    if (++index == stages) {
      index = 0;
      parity ^= 1;
    }
  }
};

// Where a consumer's sums lie in the tile. Sum i of a band is at row(band, i) and col(i).
template <class T>
struct Fragment {
  __device__ int band_top(int band) const { return (warp / 4 * T::kBands + band) * kWgmmaRows; }
  __device__ int warp_top(int band) const { return band_top(band) + warp % 4 * kWarpRows; }
  __device__ int row(int band, int i) const { return warp_top(band) + lane() / 4 + i / 2 % 2 * 8; }
  static __device__ int col(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

  const unsigned warp;
  float sums[T::kBands][T::kSums] = {};
};
