/* gemmtune's C interface. Build the library with
 *
 *   go build -buildmode=c-shared -o libgemmtune.so ./cmd/libgemmtune
 *
 * A program opens an engine, wraps its CUDA stream, dispatches a shape to get a plan, and then runs
 * the plan as often as it likes.
 *
 * Every function may be called from any thread. The caller keeps ownership of its memory and
 * streams. They must belong to the GPU's primary context, which is the context that the CUDA
 * runtime uses. */
#ifndef GEMMTUNE_H
#define GEMMTUNE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions of the library only add functions, statuses, and fields at the end of a struct
 * that starts with its size. That leaves this number alone: it would change only for an
 * incompatible change. The first release lacks gemmtune_preload, gemmtune_drain, gemmtune_run2 and
 * gemmtune_get_layout. To run with it too, look them up by name, as with dlsym.
 *
 * Fill a struct that starts with its size with zeros first, as any initializer does. A library that
 * is newer than the header takes the missing fields as zero. An older library accepts the fields
 * that it does not know if they are zero, and otherwise returns GEMMTUNE_INVALID. */
#define GEMMTUNE_VERSION 1

/* Returns the GEMMTUNE_VERSION with which the library was built. */
int gemmtune_version(void);

/* The result of a call. After a failure, gemmtune_last_error has the details. */
typedef enum {
  GEMMTUNE_OK = 0,
  GEMMTUNE_FAILED = 1,  /* any failure that has no status of its own */
  GEMMTUNE_INVALID = 2, /* a bad handle, option, shape or operand; nothing was enqueued */
  GEMMTUNE_MISS = 3,    /* the shape has not been tuned, and on_miss is "fail" */
  GEMMTUNE_OUT_OF_MEMORY = 4,
  GEMMTUNE_LOST = 5,    /* a kernel fault has made the GPU's context unusable */
  GEMMTUNE_TIMEOUT = 6, /* gemmtune_drain ran out of time */
  /* The engine is batch-invariant, and no kernel that gives the shape's bits can take the shape or
   * the operands. */
  GEMMTUNE_NOT_INVARIANT = 7
} gemmtune_status;

/* Returns the error message of the calling thread's most recent failed call. The result is never
 * null, and is valid until another call fails on the same thread. */
const char* gemmtune_last_error(void);

/* A handle refers to an engine, a stream or a plan. Zero is never a valid handle, and the value of
 * a closed handle is never reused. */
typedef uint64_t gemmtune_handle;

/* The options of an engine. A field that is null or zero takes its value from the corresponding
 * GEMMTUNE_ environment variable if that is set, and otherwise has its default. */
typedef struct {
  size_t size;         /* must be sizeof(gemmtune_options) */
  const char* device;  /* "cuda:N", or "host" for the CPU */
  const char* db;      /* the path of the tuning database, or ":memory:" */
  const char* effort;  /* how thoroughly to tune: "quick", "normal" or "exhaustive" */
  const char* on_miss; /* for an untuned shape: "tune", "background", "untimed" or "fail" */
  int64_t no_borrow;   /* if not zero, a shape never uses a similar shape's tuning */
  /* If not zero, the bits of a row of C do not depend on the other rows, on M, or on what has been
   * tuned. A call that cannot keep those bits returns GEMMTUNE_NOT_INVARIANT. */
  int64_t batch_invariant;
} gemmtune_options;

/* Opens an engine, and stores its handle in *engine. Null options select all the defaults. */
gemmtune_status gemmtune_open(const gemmtune_options* options, gemmtune_handle* engine);

/* Stores in *text one line for each thing that the engine is running without: a database that it
 * could not read, or a family of kernels that it could not load. One more line says if shapes have
 * only stale decisions, as they do under another version of cuBLASLt. It gives their number, the
 * reason, and the command that tunes them again. The text is "" if there is nothing to warn of, and
 * is valid until the engine is closed. The first call reads every decision, so make it at start-up.
 */
gemmtune_status gemmtune_warnings(gemmtune_handle engine, const char** text);

/* Loads now what the first dispatch of each type would otherwise load, which takes 100 ms or more.
 * If on_miss is "background", gemmtune_open has already done this. */
gemmtune_status gemmtune_preload(gemmtune_handle engine);

/* Wraps a cudaStream_t, cast to an integer, and stores a handle to it in *stream. Pass zero for the
 * default stream, and on the host device. Keep and reuse the handle, because it holds the stream's
 * workspace. Close the handle before you destroy the CUDA stream. The stream must be in the GPU's
 * primary context, and not in a green context. */
gemmtune_status gemmtune_borrow_stream(gemmtune_handle engine, uintptr_t cuda_stream,
                                       gemmtune_handle* stream);

/* Looks up or tunes a shape, and stores a handle to its plan in *plan. The shape is a row-major
 * GEMM, written as in "16x4096x4096:bf16:nt:epilogue=bias",
 * "16x4096x4096:e4m3:nt:scale_a=1x128:scale_b=128x128" or "1024x1536x2048:bf16:nt:groups=128". Each
 * call creates a new handle, so keep the plan for reuse, or close it.
 *
 * The epilogue is "bias", an activation, or both, as in "bias_silu". The activations are "relu",
 * "gelu", "silu" and "swiglu". For "swiglu", B holds the gate's N/2 outputs and then the up
 * projection's, a bias has N elements, C is M×N/2 and holds silu(gate)·up, and beta must be zero.
 *
 * If on_miss is "background", an untuned shape gets a plan at once, whose source is "untuned" or
 * "stale", and is queued to be tuned when the GPU is idle. That plan keeps its kernel. Dispatch the
 * shape again later to get the winner. */
gemmtune_status gemmtune_dispatch(gemmtune_handle engine, const char* shape, gemmtune_handle* plan);

/* Tunes the queued shapes now, and waits until none is left. Launch nothing on the GPU meanwhile.
 * After timeout_ms milliseconds it returns GEMMTUNE_TIMEOUT, and the remaining shapes stay queued.
 * A negative timeout_ms means no limit. It fails if a shape could not be decided. Unless on_miss is
 * "background", no shape is ever queued, and it succeeds at once. */
gemmtune_status gemmtune_drain(gemmtune_handle engine, int64_t timeout_ms);

/* A range of the caller's memory: GPU memory for a GPU, or host memory for the host device. */
typedef struct {
  void* data;
  size_t bytes;
} gemmtune_buffer;

/* The operands of C = act(alpha·op(A)·op(B) + beta·C + bias). Alpha has no default, so set it to 1
 * for a plain product. If workspace is left zero, the stream's own workspace is used. */
typedef struct {
  gemmtune_buffer a, b, c, bias, workspace;
  float alpha, beta;
} gemmtune_operands;

/* Checks the operands and enqueues the GEMM. It may be called during stream capture. It waits for
 * the GPU only if the workspace must grow and memory has run out. On the host device, the result is
 * complete when the call returns. An FP8 plan or a grouped plan needs gemmtune_run2. */
gemmtune_status gemmtune_run(gemmtune_handle plan, gemmtune_handle stream,
                             const gemmtune_operands* operands);

/* The operands of any plan. Those that gemmtune_operands has too mean the same here. */
typedef struct {
  size_t size; /* must be sizeof(gemmtune_operands2) */
  gemmtune_buffer a, b, c, bias, workspace;
  float alpha, beta;
  /* The float scales of A and B, which are given exactly when A and B are FP8. They are in the same
   * kind of memory as A and B, and gemmtune_get_layout gives their layouts. */
  gemmtune_buffer scale_a, scale_b;
  /* If not zero, this promises that no kernel which may still be running writes B, as is so for a
   * model's weights. The GEMM may then read B before the stream's previous kernel has ended. */
  int64_t constant_b;
  /* An int32_t for each group, which is the group's last row plus one. It is given exactly when the
   * shape is grouped. It is in the same kind of memory as A and B, and only the device reads it, so
   * one captured graph serves any routing. Rows past the last end belong to no group: their values
   * do not matter, and C's are not written. */
  gemmtune_buffer group_ends;
  /* If given, this is what beta multiplies in C's place, so that C is only written:
   * C = act(alpha·op(A)·op(B) + beta·residual + bias). Beta must then not be zero. It has C's type
   * and layout. It may be C itself, but must not overlap C in any other way. */
  gemmtune_buffer residual;
} gemmtune_operands2;

/* Does what gemmtune_run does, for any plan. */
gemmtune_status gemmtune_run2(gemmtune_handle plan, gemmtune_handle stream,
                              const gemmtune_operands2* operands);

/* Where the elements of one operand lie. Element (b, r, c) is at index b·stride + r·ld + c. */
typedef struct {
  int64_t batch, rows, cols, ld;
  int64_t stride; /* zero if the whole batch shares the same elements */
  size_t bytes;   /* the least size of the operand's buffer */
} gemmtune_layout;

/* Stores in *layout the layout of an operand: "a", "b", "c", "bias", "scale_a", "scale_b",
 * "group_ends" or "residual". The shape is written as for gemmtune_dispatch. An operand that the
 * shape lacks has no rows and no bytes. If each group has its own part of an operand, batch is the
 * number of groups. This needs no engine and no GPU.
 *
 * The scales of A have a row for each block of K and a column for each block of M. The rows and
 * columns of B's scales lie along the same axes as those of B itself. */
gemmtune_status gemmtune_get_layout(const char* shape, const char* operand,
                                    gemmtune_layout* layout);

/* The description of a plan. Its strings are valid until the plan is closed.
 *
 * The winner is the candidate that the plan runs, and the source says where that choice came from,
 * such as "tuned" or "cached". The times us and default_us are microseconds per launch, for the
 * winner and for the candidate that would run without tuning. A time that was not measured is zero.
 */
typedef struct {
  const char *shape, *winner, *source;
  const char* unsettled; /* why the choice was not stored in the database, or "" */
  double us, default_us;
  size_t workspace_bytes;
} gemmtune_description;

/* Stores the description of a plan in *description. */
gemmtune_status gemmtune_describe(gemmtune_handle plan, gemmtune_description* description);

/* Closes an engine, a stream or a plan. Closing a stream waits for its work. Closing an engine also
 * closes its streams and plans. */
gemmtune_status gemmtune_close(gemmtune_handle handle);

#ifdef __cplusplus
}
#endif
#endif
