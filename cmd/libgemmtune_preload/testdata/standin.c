// A stand-in for cuBLASLt if LT is defined, and otherwise for cuBLAS. It computes in host memory.
// If STANDIN_LOG names a file, it appends its MAJOR version and the function's name for each GEMM.
#include <stdio.h>
#include <stdlib.h>

#include "product.h"

enum { STATUS_INVALID_VALUE = 7 };

static int run(const char* function, product* p, int scalar_type, const void* alpha,
               const void* beta) {
  static const char* _Atomic log_path = "";
  if (log_path && !*log_path) log_path = getenv("STANDIN_LOG");
  if (log_path) {
    FILE* log = fopen(log_path, "a");
    fprintf(log, "%d %s\n", MAJOR, function);
    fclose(log);
  }
  if (p->a.ld < 1 || p->b.ld < 1 || p->d.ld < 1) return STATUS_INVALID_VALUE;
  if (getenv("STANDIN_NO_MEMORY")) return STATUS_SUCCESS;  // the addresses are made up

  p->alpha = load(scalar_type, alpha, 0);
  p->beta = load(scalar_type, beta, 0);
  for (int64_t batch = 0; batch < p->batch; batch++) {
    for (int64_t j = 0; j < p->d.cols; j++) {
      for (int64_t i = 0; i < p->d.rows; i++) {
        const double value = compute(p, batch, i, j, p->d.type != R_64F).value;
        store(p->d.type, p->d.data, index_of(&p->d, OP_N, batch, i, j), value);
      }
    }
  }
  return STATUS_SUCCESS;
}

#ifdef LT

// A descriptor of either kind is a table of attributes. A size of zero means that there is none.
enum { ATTRIBUTES = 48 };
typedef struct {
  uint8_t bytes[ATTRIBUTES];
  int64_t values[ATTRIBUTES];
} descriptor;

static descriptor* new_descriptor(descriptor contents) {
  return memcpy(malloc(sizeof contents), &contents, sizeof contents);
}

static int get(descriptor* d, int attribute, void* value, size_t bytes, size_t* written) {
  if (attribute >= ATTRIBUTES || !d->bytes[attribute]) return STATUS_INVALID_VALUE;
  if (bytes != 0 && bytes != d->bytes[attribute]) return STATUS_INVALID_VALUE;
  if (bytes != 0) memcpy(value, &d->values[attribute], bytes);
  *written = d->bytes[attribute];
  return STATUS_SUCCESS;
}

static int set(descriptor* d, int attribute, const void* value, size_t bytes) {
  if (attribute >= ATTRIBUTES || bytes != d->bytes[attribute]) return STATUS_INVALID_VALUE;
  memcpy(&d->values[attribute], value, bytes);
  return STATUS_SUCCESS;
}

static int destroy(descriptor* d) {
  free(d);
  return STATUS_SUCCESS;
}

#define ALIAS(name, function) __typeof(function) name __attribute__((alias(#function)));
ALIAS(cublasLtMatmulDescGetAttribute, get)
ALIAS(cublasLtMatmulDescSetAttribute, set)
ALIAS(cublasLtMatmulDescDestroy, destroy)
ALIAS(cublasLtMatrixLayoutGetAttribute, get)
ALIAS(cublasLtMatrixLayoutSetAttribute, set)
ALIAS(cublasLtMatrixLayoutDestroy, destroy)

int cublasLtGetProperty(void) { return STATUS_SUCCESS; }

int cublasLtCreate(void** handle) {
  *handle = handle;
  return STATUS_SUCCESS;
}

int cublasLtMatmulDescCreate(descriptor** out, int compute_type, int scalar_type) {
  // The sizes are those of cuBLASLt 13.1. Attribute 45 stands for one that a later version adds.
  *out = new_descriptor((descriptor){
      .bytes = {4, 4, 4, 4, 4, 4, 4, 4, 8, 0, 8, 8, 8, 8, 8, 4, 4, 8, 8, 8,
                8, 8, 4, 8, 8, 1, 4, 0, 0, 0, 0, 4, 4, 4, 4, 4, 8, 4, 8, [45] = 4},
      .values = {compute_type, scalar_type, [6] = 2, [MATMUL_DESC_EPILOGUE] = EPILOGUE_DEFAULT,
                 [22] = -1, [MATMUL_DESC_BIAS_DATA_TYPE] = -1},
  });
  return STATUS_SUCCESS;
}

int cublasLtMatrixLayoutCreate(descriptor** out, int type, uint64_t rows, uint64_t cols,
                               int64_t ld) {
  *out = new_descriptor((descriptor){{4, 4, 8, 8, 8, 4, 8, 8, 4}, {type, 0, rows, cols, ld, 1}});
  return STATUS_SUCCESS;
}

static matrix matrix_of(const void* data, const descriptor* layout) {
  const int64_t* v = layout->values;
  return (matrix){(void*)data,
                  v[MATRIX_LAYOUT_TYPE],
                  v[MATRIX_LAYOUT_ORDER],
                  v[MATRIX_LAYOUT_ROWS],
                  v[MATRIX_LAYOUT_COLS],
                  v[MATRIX_LAYOUT_LD],
                  v[MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]};
}

int cublasLtMatmul MATMUL_PARAMETERS {
  const int64_t* v = ((descriptor*)desc)->values;
  product p = {
      .a = matrix_of(a, layout_a),
      .b = matrix_of(b, layout_b),
      .c = matrix_of(c, layout_c),
      .d = matrix_of(d, layout_d),
      .trans_a = v[MATMUL_DESC_TRANSA],
      .trans_b = v[MATMUL_DESC_TRANSB],
      .batch = ((descriptor*)layout_d)->values[MATRIX_LAYOUT_BATCH_COUNT],
      .epilogue = v[MATMUL_DESC_EPILOGUE],
      .scale_mode_a = v[MATMUL_DESC_A_SCALE_MODE],
      .scale_mode_b = v[MATMUL_DESC_B_SCALE_MODE],
      .bias = (void*)v[MATMUL_DESC_BIAS_POINTER],
      .scale_a = (float*)v[MATMUL_DESC_A_SCALE_POINTER],
      .scale_b = (float*)v[MATMUL_DESC_B_SCALE_POINTER],
  };
  return run(__func__, &p, v[MATMUL_DESC_SCALE_TYPE], alpha, beta);
}

#else

typedef struct {
  void* stream;
  int math_mode, pointer_mode, sm_count_target;
} settings;

int cublasLtGetProperty(void);
int cublasGetProperty(void) { return cublasLtGetProperty(); }

int cublasCreate_v2(settings** handle) {
  *handle = calloc(1, sizeof **handle);
  return STATUS_SUCCESS;
}

#define SETTING(name, type, field)                     \
  int cublasSet##name(settings* handle, type value) {  \
    handle->field = value;                             \
    return STATUS_SUCCESS;                             \
  }                                                    \
  int cublasGet##name(settings* handle, type* value) { \
    if (!handle) return STATUS_NOT_INITIALIZED;        \
    *value = handle->field;                            \
    return STATUS_SUCCESS;                             \
  }
SETTING(Stream_v2, void*, stream)
SETTING(MathMode, int, math_mode)
SETTING(PointerMode_v2, int, pointer_mode)
SETTING(SmCountTarget, int, sm_count_target)

// The declarations give values to whatever the function's own parameters lack.
#define DEFINE(name, parameters, declarations)                                                     \
  int name parameters {                                                                            \
    declarations;                                                                                  \
    if (!handle) return STATUS_NOT_INITIALIZED;                                                    \
    const matrix out = column_major(c, type_c, OP_N, m, n, ldc, stride_c);                         \
    product p = {column_major(a, type_a, trans_a, m, k, lda, stride_a),                            \
                 column_major(b, type_b, trans_b, k, n, ldb, stride_b),                            \
                 out,                                                                              \
                 out,                                                                              \
                 trans_a,                                                                          \
                 trans_b,                                                                          \
                 batch};                                                                           \
    const int scalar_type = compute_type == COMPUTE_16F ? R_16F : type_c == R_64F ? R_64F : R_32F; \
    return run(__func__, &p, scalar_type, alpha, beta);                                            \
  }
#define DEFINE_BOTH(name, family, declarations)        \
  DEFINE(name, family##_PARAMETERS(int), declarations) \
  DEFINE(name##_64, family##_PARAMETERS(int64_t), declarations)

#define SINGLE            \
  const int batch = 1;    \
  const int stride_a = 0; \
  const int stride_b = 0; \
  const int stride_c = 0
#define ALL(type)          \
  const int type_a = type; \
  const int type_b = type; \
  const int type_c = type
#define COMPUTE(type) const int compute_type = type

DEFINE_BOTH(cublasSgemm_v2, GEMM, SINGLE; ALL(R_32F); COMPUTE(COMPUTE_32F))
DEFINE_BOTH(cublasHgemm, GEMM, SINGLE; ALL(R_16F); COMPUTE(COMPUTE_16F))
DEFINE_BOTH(cublasSgemmStridedBatched, STRIDED, ALL(R_32F); COMPUTE(COMPUTE_32F))
DEFINE_BOTH(cublasHgemmStridedBatched, STRIDED, ALL(R_16F); COMPUTE(COMPUTE_16F))
DEFINE_BOTH(cublasSgemmEx, SGEMM_EX, SINGLE; COMPUTE(COMPUTE_32F))
DEFINE_BOTH(cublasGemmEx, GEMM_EX, SINGLE)
DEFINE_BOTH(cublasGemmStridedBatchedEx, STRIDED_EX, )

#endif
