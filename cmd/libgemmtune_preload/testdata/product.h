// A GEMM in cuBLASLt's terms, and a plain way to compute it. The stand-in library and the programs
// that test the shim share this file.
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "../src/cublas_abi.h"

enum {
  R_64F = 1,
  R_16BF = 14,
  OP_T = 1,
  ORDER_ROW = 1,
  COMPUTE_32F_FAST_TF32 = 77,
  GEMM_DEFAULT_TENSOR_OP = 99,
  EPILOGUE_RELU = 2,
  EPILOGUE_GELU = 32,
  SCALE_OUTER_VEC = 3,
  SCALE_VEC128 = 4,
  SCALE_BLK128x128 = 5,
};

static inline int bytes_of(int type) {
  return type == R_64F ? 8 : type == R_32F ? 4 : type == R_8F_E4M3 ? 1 : 2;
}

static inline double load(int type, const void* data, int64_t i) {
  if (type == R_64F) return ((const double*)data)[i];
  if (type == R_32F) return ((const float*)data)[i];
  if (type == R_16F) return ((const _Float16*)data)[i];
  if (type == R_16BF) {
    const uint32_t bits = (uint32_t)((const uint16_t*)data)[i] << 16;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
  }
  const int bits = ((const uint8_t*)data)[i], exponent = bits >> 3 & 15, mantissa = bits & 7;
  const double magnitude = exponent ? ldexp(8 + mantissa, exponent - 10) : ldexp(mantissa, -9);
  return bits & 0x80 ? -magnitude : magnitude;
}

// Stores any type but FP8.
static inline void store(int type, void* data, int64_t i, double x) {
  if (type == R_64F) ((double*)data)[i] = x;
  if (type == R_32F) ((float*)data)[i] = x;
  if (type == R_16F) ((_Float16*)data)[i] = x;
  if (type == R_16BF) {
    const float single = x;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    ((uint16_t*)data)[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

typedef struct {
  void* data;
  int32_t type, order;
  int64_t rows, cols, ld, stride;
} matrix;

typedef struct {
  matrix a, b, c, d;
  int32_t trans_a, trans_b, batch, epilogue, scale_mode_a, scale_mode_b;
  double alpha, beta;
  void* bias;
  float *scale_a, *scale_b;
} product;

static inline int64_t index_of(const matrix* m, int trans, int64_t batch, int64_t row,
                               int64_t col) {
  const bool rows_are_stored = (m->order == ORDER_ROW) != (trans != OP_N);
  return batch * m->stride + (rows_are_stored ? row * m->ld + col : col * m->ld + row);
}

static inline int64_t depth_of(const product* p) { return p->trans_a ? p->a.rows : p->a.cols; }

// Returns the scale of an element of A or B, which is at the given places along K and along the
// operand's other axis.
static inline double scale_of(const float* scales, int mode, int64_t outer, int64_t outer_size,
                              int64_t k, int64_t depth) {
  const int64_t padded_blocks_of_k = (depth + 511) / 512 * 4;
  if (!scales) return 1;
  if (mode == SCALE_OUTER_VEC) return scales[outer];
  if (mode == SCALE_VEC128) return scales[k / 128 * outer_size + outer];
  if (mode == SCALE_BLK128x128) return scales[outer / 128 * padded_blocks_of_k + k / 128];
  return scales[0];
}

typedef struct {
  double value;
  double magnitude;  // the sum of the absolute values of the terms, which bounds any rounding error
} result;

// Computes one element of D, with sums in FP64 or in FP32.
static inline result compute(const product* p, int64_t batch, int64_t i, int64_t j, bool in_fp32) {
  const int64_t depth = depth_of(p);
  result r = {0};
  for (int64_t k = 0; k < depth && p->alpha != 0; k++) {
    const double a = load(p->a.type, p->a.data, index_of(&p->a, p->trans_a, batch, i, k));
    const double b = load(p->b.type, p->b.data, index_of(&p->b, p->trans_b, batch, k, j));
    const double term = a * scale_of(p->scale_a, p->scale_mode_a, i, p->d.rows, k, depth) * b *
                        scale_of(p->scale_b, p->scale_mode_b, j, p->d.cols, k, depth);
    r.value = in_fp32 ? (float)r.value + (float)term : r.value + term;
    r.magnitude += fabs(term);
  }

  const int64_t at = index_of(&p->c, OP_N, batch, i, j);
  const double old = p->beta == 0 ? 0 : p->beta * load(p->c.type, p->c.data, at);
  const double bias = p->epilogue & EPILOGUE_BIAS ? load(p->d.type, p->bias, i) : 0;
  const double x = p->alpha * r.value + old + bias;
  r.magnitude = fabs(p->alpha) * r.magnitude + fabs(old) + fabs(bias);
  r.value = x;
  if (p->epilogue & EPILOGUE_RELU) r.value = fmax(x, 0);
  if (p->epilogue & EPILOGUE_GELU) {
    r.value = x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  }
  return r;
}

// Returns a column-major matrix that has the given sizes once any transposition is applied.
static inline matrix column_major(const void* data, int type, int trans, int64_t rows, int64_t cols,
                                  int64_t ld, int64_t stride) {
  return (matrix){(void*)data, type, 0, trans ? cols : rows, trans ? rows : cols, ld, stride};
}
