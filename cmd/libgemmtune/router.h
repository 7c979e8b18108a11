// The private interface between the preload library's shim and libgemmtune. Package preload, in
// Go, documents the meaning of each type. Enums of cuBLAS keep NVIDIA's numbering.
#ifndef GEMMTUNE_ROUTER_H
#define GEMMTUNE_ROUTER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int64_t rows, cols, ld, stride;
  int32_t type, order;
} gemmtune_matrix;

// A GEMM without its pointers. The shim compares calls as bytes, so there must be no padding.
typedef struct {
  // If not null, this says why the shim cannot serve the call. The other fields are then zero, or
  // hold as much as the shim could read. The text is never freed.
  const char* obstacle;
  uint64_t context;
  int64_t batch;
  gemmtune_matrix a, b, d;
  int32_t compute_type, math_mode, algorithm, trans_a, trans_b;
  int32_t epilogue, bias_type, scale_mode_a, scale_mode_b;
  int16_t implied_compute, fast_accumulation;
} gemmtune_call;

_Static_assert(sizeof(gemmtune_call) == 3 * 8 + 3 * 40 + 9 * 4 + 2 * 2, "there is no padding");

enum { GEMMTUNE_NO_DRIVER = -1 };

typedef struct {
  int ordinal;
  const char* cublaslt;
  uintptr_t stream;
  bool capturing;
} gemmtune_site;

// The operands, in the order of the table in package operand.
enum {
  GEMMTUNE_CALL_A,
  GEMMTUNE_CALL_B,
  GEMMTUNE_CALL_BIAS,
  GEMMTUNE_CALL_SCALE_A,
  GEMMTUNE_CALL_SCALE_B,
  GEMMTUNE_CALL_GROUP_ENDS,  // which no call of cuBLAS has
  GEMMTUNE_CALL_RESIDUAL,    // which cuBLASLt calls C
  GEMMTUNE_CALL_D,
  GEMMTUNE_CALL_OPERANDS
};

typedef struct {
  const void *alpha, *beta;
  const void* operands[GEMMTUNE_CALL_OPERANDS];
  bool residual_has_layout_of_d;
  uintptr_t stream;
} gemmtune_pointers;

typedef enum {
  GEMMTUNE_PASS_ON,
  GEMMTUNE_SERVE,
  GEMMTUNE_REFUSE,
  GEMMTUNE_ASK_AGAIN
} gemmtune_action;

typedef struct {
  gemmtune_action action;
  uint64_t* calls;  // may be null
} gemmtune_step;

typedef struct {
  int32_t offset, operand;
} gemmtune_gap;

typedef struct {
  uintptr_t function;
  uint32_t blocks, threads, shared_bytes, cluster;
  bool pdl;
  uint32_t alignment, param_bytes, gap_count;
  const void* param;
  const gemmtune_gap* gaps;
  uint64_t operand_bytes[GEMMTUNE_CALL_OPERANDS];
} gemmtune_template;

// A route never changes, and is never freed.
typedef struct {
  gemmtune_step eager, captured;
  int64_t lifetime_ns;
  const gemmtune_template* launch_template;  // may be null
  bool wants_call;
  uintptr_t go_route;
} gemmtune_route;

typedef enum { GEMMTUNE_SERVED, GEMMTUNE_DECLINED, GEMMTUNE_SERVE_FAILED } gemmtune_outcome;

typedef struct {
  // Returns null if Go cannot run in this process.
  const gemmtune_route* (*route)(const gemmtune_call* call, const gemmtune_site* site);
  gemmtune_outcome (*serve)(const gemmtune_route* route, const gemmtune_pointers* pointers);
} gemmtune_router;

// The name of the gemmtune_router that libgemmtune exports. Raise its number with any change to
// this file, so that a shim never talks to a library of another build.
#define GEMMTUNE_ROUTER gemmtune_router_4

#endif
