// Ampere-class kernels: CUTLASS 2 mainloops that load with cp.async through a multistage pipeline,
// and multiply with mma.sync or, for FP32, with plain FMAs.
//
// The launch grid is flat, so neither a batch nor a dimension meets a grid limit. Split-K leaves
// FP32 partial sums in the workspace, and a second kernel adds them in a fixed order. CUTLASS's
// stock split-K would pass them through the 16-bit output.
//
// There is no host code here. The kernels are compiled into fatbins, and launched by ampere.go in
// internal/candidates/cutlass.
#pragma once

#include <type_traits>

// clang-format off
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/kernel/default_gemm.h>
#include <cutlass/epilogue/threadblock/epilogue_with_visitor.h>
// clang-format on

#include "pack.h"

namespace gemmtune::sm80 {

using bf16 = cutlass::bfloat16_t;
using f16 = cutlass::half_t;
using f32 = float;

struct TensorOp {
  using OpClass = cutlass::arch::OpClassTensorOp;
  using Instruction = cutlass::gemm::GemmShape<16, 8, 16>;
  static constexpr int kVector = 8;  // elements in a 16-byte access
};

struct Simt {
  using OpClass = cutlass::arch::OpClassSimt;
  using Instruction = cutlass::gemm::GemmShape<1, 1, 1>;
  static constexpr int kVector = 1;
};

// Blocks walk down this many rows of tiles before they move across, so a wave shares its loads.
constexpr int kBandTiles = 8;

// The parameter of both kernels. internal/kernels/problem.go mirrors it.
struct Params {
  Problem p;
  Operands o;
  int tiles_m, tiles_n;
  int k_per_split;  // a whole number of tiles
};

// Writes sums to C, or split-K partial sums to the workspace, kVector adjacent columns at a time.
template <class Element, int kVector>
struct Output {
  using Sums = cutlass::AlignedArray<float, kVector>;
  using Elements = cutlass::AlignedArray<Element, kVector>;

  const Problem& p;
  const Operands& o;

  // The workspace is splits × batch × M × N.
  __device__ Sums& partial(int split, int64_t batch, int64_t row, int64_t col) const {
    const int64_t offset = ((split * p.batch + batch) * p.m + row) * p.n + col;
    return *reinterpret_cast<Sums*>(static_cast<float*>(o.workspace) + offset);
  }

  __device__ void finish(int64_t batch, int64_t row, int64_t col,
                         cutlass::Array<float, kVector> x) const {
    const cutlass::NumericArrayConverter<float, Element, kVector> widen;
    const cutlass::NumericArrayConverter<Element, float, kVector> narrow;
    const int64_t offset = batch * p.stride_c + row * p.ldc + col;
    auto& c = *reinterpret_cast<Elements*>(static_cast<Element*>(o.c) + offset);
    const auto& residual =
        *reinterpret_cast<const Elements*>(static_cast<const Element*>(o.residual) + offset);
    x = o.alpha * x;
    if (o.beta != 0) x = x + o.beta * widen(Elements(residual));  // it may otherwise hold anything
    if (o.bias) x = x + widen(Elements(static_cast<const Elements*>(o.bias)[col / kVector]));
    Elements result;
    static_cast<cutlass::Array<Element, kVector>&>(result) = narrow(x);
    c = result;
  }
};

// Adds the partial sums of one vector of C in each thread.
template <class Element, int kVector>
__device__ void add_splits(const Output<Element, kVector>& out) {
  const Problem& p = out.p;
  const int64_t i = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) * kVector;
  const int64_t col = i % p.n, row = i / p.n % p.m, batch = i / p.n / p.m;
  if (batch >= p.batch) return;
  cutlass::Array<float, kVector> sums;
  sums.clear();
  for (int split = 0; split < p.splits; ++split) {
    const auto part = out.partial(split, batch, row, col);
    sums = sums + part;
  }
  out.finish(batch, row, col, sums);
}

// An epilogue visitor. It receives a tile's sums after CUTLASS has rearranged them into rows. The
// iterator touches no memory, and only gives the row and column of each access.
template <class Out, class Iterator>
struct Writer {
  static constexpr int kIterations = Iterator::kIterations;
  static constexpr int kElementsPerAccess = Iterator::kElementsPerAccess;

  const Out& out;
  int split, batch;
  Iterator place;

  __device__ void visit(int, int, int, int index,
                        const cutlass::Array<float, kElementsPerAccess>& sums) {
    const auto at = place.thread_start() + Iterator::ThreadMap::iteration_offset(index);
    if (at.row() >= out.p.m || at.column() >= out.p.n) return;
    if (out.p.splits == 1) return out.finish(batch, at.row(), at.column(), sums);
    typename Out::Sums part;
    static_cast<cutlass::Array<float, kElementsPerAccess>&>(part) = sums;
    out.partial(split, batch, at.row(), at.column()) = part;
  }
  __device__ void end_step(int) { ++place; }

  __device__ void begin_epilogue() {}
  __device__ void begin_step(int) {}
  __device__ void begin_row(int) {}
  __device__ void end_row(int) {}
  __device__ void end_epilogue() {}
};

template <class Element, bool kTransA, bool kTransB, class Math, int kTileM, int kTileN, int kTileK,
          int kWarpM, int kWarpN, int kDepth>
struct Gemm {
  static constexpr int kVector = Math::kVector;
  using RowMajor = cutlass::layout::RowMajor;
  using LayoutA = std::conditional_t<kTransA, cutlass::layout::ColumnMajor, RowMajor>;
  using LayoutB = std::conditional_t<kTransB, cutlass::layout::ColumnMajor, RowMajor>;
  using Stock = typename cutlass::gemm::kernel::DefaultGemm<
      Element, LayoutA, kVector, Element, LayoutB, kVector, Element, RowMajor, float,
      typename Math::OpClass, cutlass::arch::Sm80, cutlass::gemm::GemmShape<kTileM, kTileN, kTileK>,
      cutlass::gemm::GemmShape<kWarpM, kWarpN, kTileK>, typename Math::Instruction,
      cutlass::epilogue::thread::LinearCombination<Element, kVector, float, float>,
      cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, kDepth, false,
      cutlass::arch::OpMultiplyAdd>::GemmKernel;
  using Mainloop = typename Stock::Mma;
  using Out = Output<Element, kVector>;
  using Place = typename Stock::Epilogue::OutputTileIterator;
  using Epilogue = typename cutlass::epilogue::threadblock::EpilogueWithVisitorFromExistingEpilogue<
      Writer<Out, Place>, typename Stock::Epilogue>::Epilogue;

  union Shared {
    typename Mainloop::SharedStorage mainloop;
    typename Epilogue::SharedStorage epilogue;
  };

  static constexpr int kSmemBytes = sizeof(Shared);
  static constexpr int kThreads = Stock::kThreadCount;
  // The compiler must leave registers for two blocks on each SM, unless the accumulators alone take
  // half of the registers, or two blocks' shared memory would not fit the smaller chips anyway.
  static constexpr int kBlocksPerSM = kTileM * kTileN > 128 * 128 || kSmemBytes > 49 * 1024 ? 1 : 2;

  __device__ static void run(const Params& params) {
    extern __shared__ __align__(128) char shared_bytes[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
    const Problem& p = params.p;
    const Operands& o = params.o;

    // The flat block index counts tiles first, then splits of K, and then the batch.
    const int tiles = params.tiles_m * params.tiles_n;
    const int band_size = kBandTiles * params.tiles_n;
    const int tile = blockIdx.x % tiles, layer = blockIdx.x / tiles;
    const int split = layer % int(p.splits), batch = layer / int(p.splits);
    const int band_top = tile / band_size * kBandTiles, in_band = tile % band_size;
    const int band_height = min(kBandTiles, params.tiles_m - band_top);
    const int top = (band_top + in_band % band_height) * kTileM;
    const int left = in_band / band_height * kTileN;
    const int k_begin = split * params.k_per_split;
    const int depth = min(params.k_per_split, int(p.k) - k_begin);

    // The iterators start at the tile, so that every large offset is added here, in 64 bits.
    auto* a = static_cast<Element*>(const_cast<void*>(o.a)) + batch * p.stride_a +
              LayoutA(p.lda)({top, k_begin});
    auto* b = static_cast<Element*>(const_cast<void*>(o.b)) + batch * p.stride_b +
              LayoutB(p.ldb)({k_begin, left});
    const int thread = threadIdx.x, warp = cutlass::canonical_warp_idx_sync(), lane = thread % 32;
    const typename Mainloop::IteratorA::Params steps_a{LayoutA(p.lda)};
    const typename Mainloop::IteratorB::Params steps_b{LayoutB(p.ldb)};
    typename Mainloop::IteratorA from_a(steps_a, a, {int(p.m) - top, depth}, thread, {0, 0});
    typename Mainloop::IteratorB from_b(steps_b, b, {depth, int(p.n) - left}, thread, {0, 0});
    typename Mainloop::FragmentC sums;
    sums.clear();
    Mainloop(shared.mainloop, thread, warp, lane)((depth + kTileK - 1) / kTileK, sums, from_a,
                                                  from_b, sums);

    const Place place(typename Place::Params(RowMajor(0)), nullptr, {int(p.m), int(p.n)}, thread,
                      {top, left});
    const Out out{p, o};
    Writer<Out, Place> writer{out, split, batch, place};
    Epilogue(shared.epilogue, thread, warp, lane)(writer, sums);
  }
};

}  // namespace gemmtune::sm80

// Defines a kernel. Go launches it with the given threads and shared memory, which must be Gemm's.
#define MULTIPLY_KERNEL(name, Gemm, threads, shared_bytes)                      \
  static_assert(Gemm::kThreads == threads && Gemm::kSmemBytes == shared_bytes); \
  extern "C" __global__ void __launch_bounds__(threads, Gemm::kBlocksPerSM)     \
      name(const __grid_constant__ Params params) {                             \
    Gemm::run(params);                                                          \
  }

// Defines the second kernel of split-K, for every kernel that has Gemm's element type.
#define REDUCE_KERNEL(name, Gemm)                                          \
  extern "C" __global__ void name(const __grid_constant__ Params params) { \
    add_splits(Gemm::Out{params.p, params.o});                             \
  }
