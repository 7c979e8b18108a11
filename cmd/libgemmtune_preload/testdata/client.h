// What the test programs need to call cuBLAS, whether it is the real one or the stand-in.
#include <stdio.h>
#include <stdlib.h>

#include "product.h"

#define DECLARE_BOTH(name, family)   \
  int name family##_PARAMETERS(int); \
  int name##_64 family##_PARAMETERS(int64_t);
DECLARE_BOTH(cublasSgemm_v2, GEMM)
DECLARE_BOTH(cublasHgemm, GEMM)
DECLARE_BOTH(cublasSgemmStridedBatched, STRIDED)
DECLARE_BOTH(cublasHgemmStridedBatched, STRIDED)
DECLARE_BOTH(cublasSgemmEx, SGEMM_EX)
DECLARE_BOTH(cublasGemmEx, GEMM_EX)
DECLARE_BOTH(cublasGemmStridedBatchedEx, STRIDED_EX)
int cublasLtMatmul MATMUL_PARAMETERS;

int cublasCreate_v2(void** handle);
int cublasSetStream_v2(void* handle, void* stream);
int cublasSetMathMode(void* handle, int mode);
int cublasSetPointerMode_v2(void* handle, int mode);
int cublasSetSmCountTarget(void* handle, int count);

int cublasLtCreate(void** handle);
int cublasLtMatmulDescCreate(void** desc, int compute_type, int scalar_type);
int cublasLtMatmulDescSetAttribute(void* desc, int attribute, const void* value, size_t bytes);
int cublasLtMatmulDescDestroy(void* desc);
int cublasLtMatrixLayoutCreate(void** layout, int type, uint64_t rows, uint64_t cols, int64_t ld);
int cublasLtMatrixLayoutSetAttribute(void* layout, int attribute, const void* value, size_t bytes);
int cublasLtMatrixLayoutDestroy(void* layout);

#define REQUIRE(condition) \
  ((condition) ? (void)0   \
               : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))
#define OK(call) REQUIRE((call) == STATUS_SUCCESS)
#define SET_DESC(desc, name, value) \
  OK(cublasLtMatmulDescSetAttribute(desc, MATMUL_DESC_##name, &value, sizeof value))
#define SET_LAYOUT(layout, name, value) \
  OK(cublasLtMatrixLayoutSetAttribute(layout, MATRIX_LAYOUT_##name, &value, sizeof value))

static inline void* new_layout(const matrix* m, int32_t batch) {
  void* layout;
  OK(cublasLtMatrixLayoutCreate(&layout, m->type, m->rows, m->cols, m->ld));
  SET_LAYOUT(layout, ORDER, m->order);
  SET_LAYOUT(layout, BATCH_COUNT, batch);
  SET_LAYOUT(layout, STRIDED_BATCH_OFFSET, m->stride);
  return layout;
}

static inline void* new_desc(const product* p, int compute_type) {
  void* desc;
  OK(cublasLtMatmulDescCreate(&desc, compute_type, compute_type == COMPUTE_16F ? R_16F : R_32F));
  SET_DESC(desc, TRANSA, p->trans_a);
  SET_DESC(desc, TRANSB, p->trans_b);
  SET_DESC(desc, EPILOGUE, p->epilogue);
  SET_DESC(desc, BIAS_POINTER, p->bias);
  if (p->scale_a) {
    SET_DESC(desc, A_SCALE_POINTER, p->scale_a);
    SET_DESC(desc, B_SCALE_POINTER, p->scale_b);
    SET_DESC(desc, A_SCALE_MODE, p->scale_mode_a);
    SET_DESC(desc, B_SCALE_MODE, p->scale_mode_b);
  }
  return desc;
}

// Calls cublasLtMatmul with no workspace, and destroys the descriptor.
static inline int call_matmul(void* handle, void* desc, const product* p, const void* alpha,
                              const void* beta, void* stream) {
  void* layouts[] = {new_layout(&p->a, p->batch), new_layout(&p->b, p->batch),
                     new_layout(&p->c, p->batch), new_layout(&p->d, p->batch)};
  const int status =
      cublasLtMatmul(handle, desc, alpha, p->a.data, layouts[0], p->b.data, layouts[1], beta,
                     p->c.data, layouts[2], p->d.data, layouts[3], NULL, NULL, 0, stream);
  for (int i = 0; i < 4; i++) OK(cublasLtMatrixLayoutDestroy(layouts[i]));
  OK(cublasLtMatmulDescDestroy(desc));
  return status;
}
