// Prints the nanoseconds that the calling thread spends on a call of each library.
//
// One call has no rows, and the other has an invalid layout. So the shim reads each in full and
// passes it on, and the library then returns at once, without the launch whose cost would drown the
// difference.
#include <time.h>

#include "client.h"

enum { ROUNDS = 20, CALLS = 10000 };

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

#define PRINT_LEAST_TIME(name, call)                   \
  {                                                    \
    double least = INFINITY;                           \
    for (int round = 0; round < ROUNDS; round++) {     \
      const double start = now_ns();                   \
      for (int i = 0; i < CALLS; i++) REQUIRE(call);   \
      least = fmin(least, (now_ns() - start) / CALLS); \
    }                                                  \
    printf("%s %g\n", name, least);                    \
  }

int main(void) {
  void *blas, *lt;
  OK(cublasCreate_v2(&blas));
  OK(cublasLtCreate(&lt));
  const float one = 1;
  void* x = (void*)256;
  PRINT_LEAST_TIME("cublasGemmEx",
                   cublasGemmEx(blas, OP_T, OP_N, 0, 64, 64, &one, x, R_16BF, 64, x, R_16BF, 64,
                                &one, x, R_16BF, 64, COMPUTE_32F, GEMM_DEFAULT) == STATUS_SUCCESS);

  void* desc =
      new_desc(&(product){.trans_a = OP_T, .epilogue = EPILOGUE_BIAS, .bias = x}, COMPUTE_32F);
  void* invalid = new_layout(&(matrix){.type = R_16BF, .rows = 64, .cols = 64, .ld = 0}, 1);
  void* valid = new_layout(&(matrix){.type = R_16BF, .rows = 64, .cols = 64, .ld = 64}, 1);
  PRINT_LEAST_TIME("cublasLtMatmul",
                   cublasLtMatmul(lt, desc, &one, x, invalid, x, valid, &one, x, valid, x, valid,
                                  NULL, NULL, 0, NULL) != STATUS_SUCCESS);
}
