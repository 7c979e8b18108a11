// What the shim assumes about cuBLAS and cuBLASLt, so that it builds without NVIDIA's headers.
// A test compares every constant and parameter list with the headers of CUDA 12 and 13.
#ifndef SHIM_CUBLAS_ABI_H
#define SHIM_CUBLAS_ABI_H

#include <stddef.h>
#include <stdint.h>

// Each name is NVIDIA's without its prefix.
enum {
  STATUS_SUCCESS = 0,
  STATUS_NOT_INITIALIZED = 1,
  STATUS_EXECUTION_FAILED = 13,
  STATUS_NOT_SUPPORTED = 15,

  R_32F = 0,
  R_16F = 2,
  R_8F_E4M3 = 28,
  R_8F_E5M2 = 29,

  COMPUTE_16F = 64,
  COMPUTE_32F = 68,
  GEMM_DEFAULT = -1,
  POINTER_MODE_HOST = 0,
  OP_N = 0,
  EPILOGUE_DEFAULT = 1,
  EPILOGUE_BIAS = 4,

  MATMUL_DESC_COMPUTE_TYPE = 0,
  MATMUL_DESC_SCALE_TYPE = 1,
  MATMUL_DESC_POINTER_MODE = 2,
  MATMUL_DESC_TRANSA = 3,
  MATMUL_DESC_TRANSB = 4,
  MATMUL_DESC_EPILOGUE = 7,
  MATMUL_DESC_BIAS_POINTER = 8,
  MATMUL_DESC_A_SCALE_POINTER = 17,
  MATMUL_DESC_B_SCALE_POINTER = 18,
  MATMUL_DESC_FAST_ACCUM = 25,
  MATMUL_DESC_BIAS_DATA_TYPE = 26,
  MATMUL_DESC_A_SCALE_MODE = 31,
  MATMUL_DESC_B_SCALE_MODE = 32,

  MATRIX_LAYOUT_TYPE = 0,
  MATRIX_LAYOUT_ORDER = 1,
  MATRIX_LAYOUT_ROWS = 2,
  MATRIX_LAYOUT_COLS = 3,
  MATRIX_LAYOUT_LD = 4,
  MATRIX_LAYOUT_BATCH_COUNT = 5,
  MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
};

// Each family of functions has a list of parameters, and the same list as arguments. The type of
// the sizes is int, or int64_t in the functions whose names end in _64.

// cublasSgemm_v2 and cublasHgemm
#define GEMM_PARAMETERS(size)                                                         \
  (void* handle, int trans_a, int trans_b, size m, size n, size k, const void* alpha, \
   const void* a, size lda, const void* b, size ldb, const void* beta, void* c, size ldc)
#define GEMM_ARGUMENTS (handle, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)

// cublasSgemmStridedBatched and cublasHgemmStridedBatched
#define STRIDED_PARAMETERS(size)                                                             \
  (void* handle, int trans_a, int trans_b, size m, size n, size k, const void* alpha,        \
   const void* a, size lda, long long stride_a, const void* b, size ldb, long long stride_b, \
   const void* beta, void* c, size ldc, long long stride_c, size batch)
#define STRIDED_ARGUMENTS                                                                      \
  (handle, trans_a, trans_b, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc, \
   stride_c, batch)

// cublasSgemmEx
#define SGEMM_EX_PARAMETERS(size)                                                              \
  (void* handle, int trans_a, int trans_b, size m, size n, size k, const void* alpha,          \
   const void* a, int type_a, size lda, const void* b, int type_b, size ldb, const void* beta, \
   void* c, int type_c, size ldc)
#define SGEMM_EX_ARGUMENTS \
  (handle, trans_a, trans_b, m, n, k, alpha, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc)

// cublasGemmEx
#define GEMM_EX_PARAMETERS(size)                                                               \
  (void* handle, int trans_a, int trans_b, size m, size n, size k, const void* alpha,          \
   const void* a, int type_a, size lda, const void* b, int type_b, size ldb, const void* beta, \
   void* c, int type_c, size ldc, int compute_type, int algorithm)
#define GEMM_EX_ARGUMENTS                                                                          \
  (handle, trans_a, trans_b, m, n, k, alpha, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc, \
   compute_type, algorithm)

// cublasGemmStridedBatchedEx
#define STRIDED_EX_PARAMETERS(size)                                                              \
  (void* handle, int trans_a, int trans_b, size m, size n, size k, const void* alpha,            \
   const void* a, int type_a, size lda, long long stride_a, const void* b, int type_b, size ldb, \
   long long stride_b, const void* beta, void* c, int type_c, size ldc, long long stride_c,      \
   size batch, int compute_type, int algorithm)
#define STRIDED_EX_ARGUMENTS                                                                     \
  (handle, trans_a, trans_b, m, n, k, alpha, a, type_a, lda, stride_a, b, type_b, ldb, stride_b, \
   beta, c, type_c, ldc, stride_c, batch, compute_type, algorithm)

// cublasLtMatmul
#define MATMUL_PARAMETERS                                                                     \
  (void* handle, void* desc, const void* alpha, const void* a, void* layout_a, const void* b, \
   void* layout_b, const void* beta, const void* c, void* layout_c, void* d, void* layout_d,  \
   const void* algorithm, void* workspace, size_t workspace_bytes, void* stream)
#define MATMUL_ARGUMENTS                                                                     \
  (handle, desc, alpha, a, layout_a, b, layout_b, beta, c, layout_c, d, layout_d, algorithm, \
   workspace, workspace_bytes, stream)

#endif
