// Hopper kernels: CUTLASS 3 collectives that load with TMA and multiply with WGMMA.
//
// Each kernel is persistent and warp-specialised. One producer warp group fills a pipeline that is
// as deep as shared memory allows, and two consumer warp groups multiply.
#pragma once

#include <type_traits>

// CuTe and CUTLASS's headers depend on this order.
// clang-format off
#include <cute/tensor.hpp>
#include <cutlass/cutlass.h>
#include <cutlass/device_kernel.h>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
// clang-format on

#include "pack.h"

namespace gemmtune::sm90 {

using bf16 = cutlass::bfloat16_t;
using f16 = cutlass::half_t;

// Both consumers share a tile, which allows the largest tiles.
struct Cooperative {
  using Mainloop = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
  using Epilogue = cutlass::epilogue::TmaWarpSpecializedCooperative;
  using Scheduler = cutlass::gemm::PersistentScheduler;
};

// Each consumer has its own tile, so one's epilogue hides behind the other's mainloop.
struct PingPong {
  using Mainloop = cutlass::gemm::KernelTmaWarpSpecializedPingpong;
  using Epilogue = cutlass::epilogue::TmaWarpSpecialized;
  using Scheduler = cutlass::gemm::PersistentScheduler;
};

// Blocks share the K loops of the last wave. Partial sums are FP32 and added in a fixed order.
struct StreamK : Cooperative {
  using Scheduler = cutlass::gemm::StreamKScheduler;
};

template <bool kRowMajor>
using Layout =
    std::conditional_t<kRowMajor, cutlass::layout::RowMajor, cutlass::layout::ColumnMajor>;

// Builds a (row, column, batch) stride. The type fixes either the row or the column stride at 1,
// and the leading dimension is the other.
template <class Stride>
Stride stride(int64_t leading, int64_t batch) {
  Stride s;
  constexpr int kFree = cute::is_static_v<std::decay_t<decltype(cute::get<0>(s))>> ? 1 : 0;
  cute::get<kFree>(s) = leading;
  cute::get<2>(s) = batch;
  return s;
}

template <class Element, bool kTransA, bool kTransB, class Schedule, int kTileM, int kTileN,
          int kTileK, int kClusterM, int kClusterN>
struct Gemm {
  static constexpr int kAlign = 16 / sizeof(Element);  // TMA moves 16-byte units
  using Arch = cutlass::arch::Sm90;
  using TensorOp = cutlass::arch::OpClassTensorOp;
  using Tile = cute::Shape<cute::Int<kTileM>, cute::Int<kTileN>, cute::Int<kTileK>>;
  using Cluster = cute::Shape<cute::Int<kClusterM>, cute::Int<kClusterN>, cute::_1>;
  using LayoutA = Layout<!kTransA>;
  using LayoutB = Layout<!kTransB>;
  using LayoutC = Layout<true>;
  using Fusion = cutlass::epilogue::fusion::LinCombPerColBias<Element, float>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Arch, TensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
      Element, LayoutC, kAlign, Element, LayoutC, kAlign, typename Schedule::Epilogue,
      Fusion>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, TensorOp, Element, LayoutA, kAlign, Element, LayoutB, kAlign, float, Tile, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      typename Schedule::Mainloop>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop,
                                                      Epilogue, typename Schedule::Scheduler>;

  static constexpr int kStages = Mainloop::DispatchPolicy::Stages;
  static constexpr int kSmemBytes = Kernel::SharedStorageSize;

  static typename Kernel::Arguments arguments(const Problem& p, const Operands& o) {
    typename Kernel::Arguments args{};
    args.mode = cutlass::gemm::GemmUniversalMode::kGemm;
    args.problem_shape = {int(p.m), int(p.n), int(p.k), int(p.batch)};
    args.hw_info.sm_count = int(p.multiprocessors);
    args.mainloop.ptr_A = static_cast<const Element*>(o.a);
    args.mainloop.ptr_B = static_cast<const Element*>(o.b);
    args.mainloop.dA = stride<typename Kernel::StrideA>(p.lda, p.stride_a);
    args.mainloop.dB = stride<typename Kernel::StrideB>(p.ldb, p.stride_b);
    args.epilogue.ptr_C = static_cast<const Element*>(o.residual);
    args.epilogue.ptr_D = static_cast<Element*>(o.c);
    args.epilogue.dC = args.epilogue.dD = stride<typename Kernel::StrideD>(p.ldc, p.stride_c);
    args.epilogue.thread.alpha = o.alpha;
    args.epilogue.thread.beta = o.beta;
    args.epilogue.thread.bias_ptr = static_cast<const Element*>(o.bias);

    using Raster = decltype(args.scheduler.raster_order);
    constexpr Raster kRasters[] = {Raster::Heuristic, Raster::AlongM, Raster::AlongN};
    args.scheduler.raster_order = kRasters[p.raster];
    args.scheduler.max_swizzle_size = int(p.swizzle);
    if constexpr (std::is_same_v<Schedule, StreamK>) args.scheduler.splits = int(p.splits);
    return args;
  }

  static int prepare(const Problem& p, uint64_t* workspace_bytes) {
    // CUTLASS requires every row to end on a 16-byte boundary. Only the rows of C really must,
    // because TMA clips a load at any element but stores whole vectors. So ask about padded sizes.
    Problem padded = p;
    for (int64_t* side : {&padded.m, &padded.k}) *side = (*side + kAlign - 1) / kAlign * kAlign;
    if (!Kernel::can_implement(arguments(padded, {}))) return kUnsupported;
    *workspace_bytes = Kernel::get_workspace_size(arguments(p, {}));
    return cudaFuncSetAttribute(cutlass::device_kernel<Kernel>,
                                cudaFuncAttributeMaxDynamicSharedMemorySize, kSmemBytes);
  }

  static int launch(const Problem& p, const Operands& o) {
    const auto args = arguments(p, o);
    const auto stream = static_cast<cudaStream_t>(o.stream);
    if (Kernel::initialize_workspace(args, o.workspace, stream) != cutlass::Status::kSuccess) {
      return kWorkspaceFailed;
    }
    auto params = Kernel::to_underlying_arguments(args, o.workspace);

    // CUTLASS's own launcher reports every failure as "internal", which hides the cause.
    cudaLaunchAttribute attributes[2]{};
    cudaLaunchConfig_t config{Kernel::get_grid_shape(params),
                              Kernel::get_block_shape(),
                              kSmemBytes,
                              stream,
                              attributes,
                              0};
    if (kClusterM * kClusterN > 1) {
      cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
      cluster.id = cudaLaunchAttributeClusterDimension;
      cluster.val.clusterDim = {kClusterM, kClusterN, 1};
    }
    if (p.pdl) {
      cudaLaunchAttribute& pdl = attributes[config.numAttrs++];
      pdl.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      pdl.val.programmaticStreamSerializationAllowed = 1;
    }
    void* argv[] = {&params};
    return cudaLaunchKernelExC(&config, reinterpret_cast<void*>(cutlass::device_kernel<Kernel>),
                               argv);
  }
};

}  // namespace gemmtune::sm90
