// Intercepts cublasLtMatmul.
//
// A call has some sixty attributes, and each takes about 12 ns to read. So the shim first reads
// only those that give the shape, which is enough to pass a call on. It reads the rest before
// serving one.
#include <stdlib.h>
#include <string.h>

#include "attributes.h"
#include "intercept.h"

typedef struct {
  real_library real;
  // Each getter is null if the library could not be asked for its attributes.
  other_attributes desc, layout;
} cublaslt;

#define BIT(number) (UINT64_C(1) << (number))

static const uint64_t known_in_desc =
    BIT(MATMUL_DESC_COMPUTE_TYPE) | BIT(MATMUL_DESC_SCALE_TYPE) | BIT(MATMUL_DESC_POINTER_MODE) |
    BIT(MATMUL_DESC_TRANSA) | BIT(MATMUL_DESC_TRANSB) | BIT(MATMUL_DESC_EPILOGUE) |
    BIT(MATMUL_DESC_BIAS_POINTER) | BIT(MATMUL_DESC_BIAS_DATA_TYPE) | BIT(MATMUL_DESC_FAST_ACCUM) |
    BIT(MATMUL_DESC_A_SCALE_POINTER) | BIT(MATMUL_DESC_B_SCALE_POINTER) |
    BIT(MATMUL_DESC_A_SCALE_MODE) | BIT(MATMUL_DESC_B_SCALE_MODE);

static const uint64_t known_in_layout = BIT(MATRIX_LAYOUT_TYPE) | BIT(MATRIX_LAYOUT_ORDER) |
                                        BIT(MATRIX_LAYOUT_ROWS) | BIT(MATRIX_LAYOUT_COLS) |
                                        BIT(MATRIX_LAYOUT_LD) | BIT(MATRIX_LAYOUT_BATCH_COUNT) |
                                        BIT(MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);

static void list_attributes(cublaslt* library) {
  void* handle = library->real.handle;
  int (*create_desc)(void**, int, int) = find_function(handle, "cublasLtMatmulDescCreate");
  int (*destroy_desc)(void*) = find_function(handle, "cublasLtMatmulDescDestroy");
  attribute_getter get_desc = find_function(handle, "cublasLtMatmulDescGetAttribute");
  void* desc;
  if (create_desc && destroy_desc && get_desc &&
      create_desc(&desc, COMPUTE_32F, R_32F) == STATUS_SUCCESS) {
    list_other_attributes(&library->desc, get_desc, desc, known_in_desc, "cublasLtMatmulDesc_t");
    destroy_desc(desc);
  }

  int (*create_layout)(void**, int, uint64_t, uint64_t, int64_t) =
      find_function(handle, "cublasLtMatrixLayoutCreate");
  int (*destroy_layout)(void*) = find_function(handle, "cublasLtMatrixLayoutDestroy");
  attribute_getter get_layout = find_function(handle, "cublasLtMatrixLayoutGetAttribute");
  void* layout;
  if (create_layout && destroy_layout && get_layout &&
      create_layout(&layout, R_32F, 1, 1, 1) == STATUS_SUCCESS) {
    list_other_attributes(&library->layout, get_layout, layout, known_in_layout,
                          "cublasLtMatrixLayout_t");
    destroy_layout(layout);
  }
}

// Returns null while no such library is loaded. Threads that race to find it get equal copies.
static const cublaslt* cublaslt_of(cublas_version version) {
  static _Atomic(const cublaslt*) found[VERSION_COUNT];
  if (found[version]) return found[version];

  const real_library real = find_cublaslt(version);
  cublaslt* library = real.handle ? calloc(1, sizeof *library) : NULL;
  if (!library) return NULL;
  library->real = real;
  list_attributes(library);
  return found[version] = library;
}

static bool read_attribute(attribute_getter get, void* descriptor, int attribute, void* value,
                           size_t bytes) {
  size_t written;
  return descriptor && get && get(descriptor, attribute, value, bytes, &written) == STATUS_SUCCESS;
}

// These read an attribute into a variable of its size, and report whether they could.
#define READ_DESC(m, name, variable) \
  read_attribute((m)->library->desc.get, (m)->desc, MATMUL_DESC_##name, &variable, sizeof variable)
#define READ_LAYOUT(m, descriptor, name, variable)                                      \
  read_attribute((m)->library->layout.get, descriptor, MATRIX_LAYOUT_##name, &variable, \
                 sizeof variable)

typedef struct {
  request request;  // first, so that a pointer to it is one to the matmul too
  const cublaslt* library;
  void *desc, *layout_a, *layout_b, *layout_c, *layout_d;
} matmul;

static const char UNREADABLE[] = "a descriptor of cuBLASLt's cannot be read";

static bool read_matrix(const matmul* m, void* layout, gemmtune_matrix* matrix) {
  return READ_LAYOUT(m, layout, TYPE, matrix->type) &&
         READ_LAYOUT(m, layout, ORDER, matrix->order) &&
         READ_LAYOUT(m, layout, ROWS, matrix->rows) && READ_LAYOUT(m, layout, COLS, matrix->cols) &&
         READ_LAYOUT(m, layout, LD, matrix->ld) &&
         (m->request.call.batch == 1 ||
          READ_LAYOUT(m, layout, STRIDED_BATCH_OFFSET, matrix->stride));
}

static bool is_fp8(const gemmtune_call* call) {
  return call->a.type == R_8F_E4M3 || call->a.type == R_8F_E5M2;
}

static bool has_bias(const gemmtune_call* call) { return call->epilogue & EPILOGUE_BIAS; }

// Fills in the request's call. Returns why the call cannot be served, or null.
static const char* read_call(matmul* m) {
  gemmtune_call* call = &m->request.call;
  int32_t pointer_mode, batch;
  if (!READ_LAYOUT(m, m->layout_d, BATCH_COUNT, batch)) return UNREADABLE;
  call->batch = batch;

  if (!READ_DESC(m, COMPUTE_TYPE, call->compute_type) || !READ_DESC(m, TRANSA, call->trans_a) ||
      !READ_DESC(m, TRANSB, call->trans_b) || !READ_DESC(m, EPILOGUE, call->epilogue) ||
      !read_matrix(m, m->layout_a, &call->a) || !read_matrix(m, m->layout_b, &call->b) ||
      !read_matrix(m, m->layout_d, &call->d) ||
      (has_bias(call) && !READ_DESC(m, BIAS_DATA_TYPE, call->bias_type))) {
    return UNREADABLE;
  }
  if (is_fp8(call)) {
    // A version that lacks one of these attributes acts as if it were zero.
    int8_t fast_accumulation = 0;
    READ_DESC(m, FAST_ACCUM, fast_accumulation);
    READ_DESC(m, A_SCALE_MODE, call->scale_mode_a);
    READ_DESC(m, B_SCALE_MODE, call->scale_mode_b);
    call->fast_accumulation = fast_accumulation;
  }
  if (!READ_DESC(m, POINTER_MODE, pointer_mode)) return UNREADABLE;
  return pointer_mode == POINTER_MODE_HOST ? NULL : SCALARS_ON_DEVICE;
}

// Returns why a call with this layout cannot be served, or null.
static const char* check_layout(const matmul* m, void* layout) {
  int32_t batch;
  if (!READ_LAYOUT(m, layout, BATCH_COUNT, batch)) return UNREADABLE;
  if (batch != m->request.call.batch) return "the matrices' batch counts differ";
  return check_other_attributes(&m->library->layout, layout);
}

static bool c_has_layout_of_d(const matmul* m) {
  gemmtune_matrix c = {0};
  return m->layout_c == m->layout_d ||
         (read_matrix(m, m->layout_c, &c) && memcmp(&c, &m->request.call.d, sizeof c) == 0 &&
          !check_layout(m, m->layout_c));
}

// Implements request.complete.
static const char* read_the_rest(request* r) {
  const matmul* m = (const matmul*)r;
  const char* obstacle = check_other_attributes(&m->library->desc, m->desc);
  if (!obstacle) obstacle = check_layout(m, m->layout_a);
  if (!obstacle) obstacle = check_layout(m, m->layout_b);
  if (!obstacle) obstacle = check_layout(m, m->layout_d);
  if (obstacle) return obstacle;

  gemmtune_pointers* p = &r->pointers;
  int32_t scalar_type;
  const void *scale_a, *scale_b, *bias = NULL;
  if (!READ_DESC(m, SCALE_TYPE, scalar_type) || !READ_DESC(m, A_SCALE_POINTER, scale_a) ||
      !READ_DESC(m, B_SCALE_POINTER, scale_b) ||
      (has_bias(&r->call) && !READ_DESC(m, BIAS_POINTER, bias))) {
    return UNREADABLE;
  }
  p->operands[GEMMTUNE_CALL_SCALE_A] = scale_a;
  p->operands[GEMMTUNE_CALL_SCALE_B] = scale_b;
  p->operands[GEMMTUNE_CALL_BIAS] = bias;
  p->residual_has_layout_of_d = c_has_layout_of_d(m);

  if (scalar_type != (r->call.compute_type == COMPUTE_16F ? R_16F : R_32F)) {
    return "the type of alpha and beta is not supported";
  }
  if (is_fp8(&r->call)) return scale_a && scale_b ? NULL : "an FP8 operand has no scale";
  return scale_a || scale_b ? "an operand that is not FP8 has a scale" : NULL;
}

// The program's algorithm and workspace are not used. An algorithm nearly always comes from the
// library's heuristic, which is what tuning improves on.
static int attempt_matmul(const cublaslt* library, void* desc, const void* alpha, const void* a,
                          void* layout_a, const void* b, void* layout_b, const void* beta,
                          const void* c, void* layout_c, void* d, void* layout_d, void* stream) {
  const request r = {
      .call = {.algorithm = GEMM_DEFAULT},
      .pointers = {.alpha = alpha,
                   .beta = beta,
                   .operands = {[GEMMTUNE_CALL_A] = a,
                                [GEMMTUNE_CALL_B] = b,
                                [GEMMTUNE_CALL_RESIDUAL] = c,
                                [GEMMTUNE_CALL_D] = d},
                   .stream = (uintptr_t)stream},
      .cublaslt_path = library->real.cublaslt_path,
      .complete = read_the_rest,
  };
  matmul m = {r, library, desc, layout_a, layout_b, layout_c, layout_d};
  const char* obstacle = read_call(&m);
  return obstacle ? pass_on(&m.request, obstacle) : attempt(&m.request);
}

INTERCEPT("libcublasLt.so", cublasLtMatmul, MATMUL_PARAMETERS, MATMUL_ARGUMENTS, cublaslt_of,
          attempt_matmul(library, desc, alpha, a, layout_a, b, layout_b, beta, c, layout_c, d,
                         layout_d, stream))
