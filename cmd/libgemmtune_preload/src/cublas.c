// Intercepts cuBLAS's GEMM functions.
#include <stdlib.h>

#include "intercept.h"

typedef struct {
  real_library real;
  int (*get_stream)(void* handle, void** stream);
  int (*get_math_mode)(void* handle, int32_t* mode);
  int (*get_pointer_mode)(void* handle, int32_t* mode);
  int (*get_sm_count_target)(void* handle, int* count);
} cublas;

// Returns null while no such library is loaded. Threads that race to find it get equal copies.
static const cublas* cublas_of(cublas_version version) {
  static _Atomic(const cublas*) found[VERSION_COUNT];
  if (found[version]) return found[version];

  const real_library real = find_cublas(version);
  cublas* library = real.handle ? malloc(sizeof *library) : NULL;
  if (!library) return NULL;
  *library = (cublas){
      .real = real,
      .get_stream = find_function(real.handle, "cublasGetStream_v2"),
      .get_math_mode = find_function(real.handle, "cublasGetMathMode"),
      .get_pointer_mode = find_function(real.handle, "cublasGetPointerMode_v2"),
      .get_sm_count_target = find_function(real.handle, "cublasGetSmCountTarget"),
  };
  return found[version] = library;
}

// Adds the handle's settings to a request. Returns why the call cannot be served, or null.
static const char* read_handle(const cublas* library, void* handle, request* r) {
  if (!library->get_stream || !library->get_math_mode || !library->get_pointer_mode ||
      !library->get_sm_count_target) {
    return "this version of cuBLAS is too old";
  }
  void* stream;
  int32_t pointer_mode;
  int sm_count_target;
  if (library->get_stream(handle, &stream) != STATUS_SUCCESS ||
      library->get_math_mode(handle, &r->call.math_mode) != STATUS_SUCCESS ||
      library->get_pointer_mode(handle, &pointer_mode) != STATUS_SUCCESS ||
      library->get_sm_count_target(handle, &sm_count_target) != STATUS_SUCCESS) {
    return "the handle is invalid";
  }
  r->pointers.stream = (uintptr_t)stream;
  if (pointer_mode != POINTER_MODE_HOST) return SCALARS_ON_DEVICE;
  return sm_count_target != 0 ? "the handle limits the number of SMs" : NULL;
}

// Returns the layout of a matrix that has the given sizes once any transposition is applied.
static gemmtune_matrix column_major(int type, int trans, int64_t rows, int64_t cols, int64_t ld,
                                    int64_t stride) {
  return (gemmtune_matrix){.type = type,
                           .rows = trans == OP_N ? rows : cols,
                           .cols = trans == OP_N ? cols : rows,
                           .ld = ld,
                           .stride = stride};
}

typedef struct {
  int a, b, c;
} element_types;

typedef struct {
  int64_t count, stride_a, stride_b, stride_c;
} batching;

typedef struct {
  int compute_type, algorithm;
  bool is_implied;  // by the function's name
} arithmetic;

// Takes the parameters that all of the functions have, and then those in which they differ.
static int attempt_gemm(const cublas* library, void* handle, int trans_a, int trans_b, int64_t m,
                        int64_t n, int64_t k, const void* alpha, const void* a, int64_t lda,
                        const void* b, int64_t ldb, const void* beta, void* c, int64_t ldc,
                        element_types types, batching batch, arithmetic math) {
  if (batch.count == 1) batch = (batching){.count = 1};  // cuBLAS ignores the strides
  request r = {
      .call = {.batch = batch.count,
               .a = column_major(types.a, trans_a, m, k, lda, batch.stride_a),
               .b = column_major(types.b, trans_b, k, n, ldb, batch.stride_b),
               .d = column_major(types.c, OP_N, m, n, ldc, batch.stride_c),
               .compute_type = math.compute_type,
               .algorithm = math.algorithm,
               .implied_compute = math.is_implied,
               .trans_a = trans_a,
               .trans_b = trans_b,
               .epilogue = EPILOGUE_DEFAULT},
      .pointers = {.alpha = alpha,
                   .beta = beta,
                   .operands = {[GEMMTUNE_CALL_A] = a,
                                [GEMMTUNE_CALL_B] = b,
                                [GEMMTUNE_CALL_RESIDUAL] = c,
                                [GEMMTUNE_CALL_D] = c},
                   .residual_has_layout_of_d = true},
      .cublaslt_path = library->real.cublaslt_path,
  };
  const char* obstacle = read_handle(library, handle, &r);
  return obstacle ? pass_on(&r, obstacle) : attempt(&r);
}

#define INTERCEPT_GEMM(name, parameters, arguments, ...)                                          \
  INTERCEPT("libcublas.so", name, parameters, arguments, cublas_of,                               \
            attempt_gemm(library, handle, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, \
                         c, ldc, __VA_ARGS__))

// Defines a function and its twin with 64-bit sizes.
#define INTERCEPT_BOTH(name, family, ...)                                         \
  INTERCEPT_GEMM(name, family##_PARAMETERS(int), family##_ARGUMENTS, __VA_ARGS__) \
  INTERCEPT_GEMM(name##_64, family##_PARAMETERS(int64_t), family##_ARGUMENTS, __VA_ARGS__)

#define ALL(type) ((element_types){type, type, type})
#define GIVEN_TYPES ((element_types){type_a, type_b, type_c})
#define SINGLE ((batching){.count = 1})
#define GIVEN_BATCH ((batching){batch, stride_a, stride_b, stride_c})
#define IMPLIED(compute_type) ((arithmetic){compute_type, GEMM_DEFAULT, true})
#define GIVEN(compute_type, algorithm) ((arithmetic){compute_type, algorithm, false})

INTERCEPT_BOTH(cublasSgemm_v2, GEMM, ALL(R_32F), SINGLE, IMPLIED(COMPUTE_32F))
INTERCEPT_BOTH(cublasHgemm, GEMM, ALL(R_16F), SINGLE, IMPLIED(COMPUTE_16F))
INTERCEPT_BOTH(cublasSgemmStridedBatched, STRIDED, ALL(R_32F), GIVEN_BATCH, IMPLIED(COMPUTE_32F))
INTERCEPT_BOTH(cublasHgemmStridedBatched, STRIDED, ALL(R_16F), GIVEN_BATCH, IMPLIED(COMPUTE_16F))
INTERCEPT_BOTH(cublasSgemmEx, SGEMM_EX, GIVEN_TYPES, SINGLE, GIVEN(COMPUTE_32F, GEMM_DEFAULT))
INTERCEPT_BOTH(cublasGemmEx, GEMM_EX, GIVEN_TYPES, SINGLE, GIVEN(compute_type, algorithm))
INTERCEPT_BOTH(cublasGemmStridedBatchedEx, STRIDED_EX, GIVEN_TYPES, GIVEN_BATCH,
               GIVEN(compute_type, algorithm))
