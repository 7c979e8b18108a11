/* gemmtune's C interface. Build the library with
 *
 *   go build -buildmode=c-shared -o libgemmtune.so ./cmd/libgemmtune
 *
 * Every function may be called from any thread. Memory and streams stay the caller's, and are those
 * of the GPU's primary context, which the CUDA runtime uses. */
#ifndef GEMMTUNE_H
#define GEMMTUNE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only add functions, statuses, and fields at the end of gemmtune_options. */
#define GEMMTUNE_VERSION 1
int gemmtune_version(void);

typedef enum {
  GEMMTUNE_OK = 0,
  GEMMTUNE_FAILED = 1,  /* for any cause that has no status of its own */
  GEMMTUNE_INVALID = 2, /* a handle, an option, a shape or an operand; nothing was enqueued */
  GEMMTUNE_MISS = 3,    /* the policy is "fail", and the shape has not been tuned */
  GEMMTUNE_OUT_OF_MEMORY = 4,
  GEMMTUNE_LOST = 5 /* a kernel's fault has killed the GPU's context */
} gemmtune_status;

/* Returns why this thread's last failed call failed. It is never null, and lasts until the next. */
const char* gemmtune_last_error(void);

/* An engine, a stream or a plan. Zero is none, and a closed handle is never given out again. */
typedef uint64_t gemmtune_handle;

/* A field that is null or zero takes its default, from the GEMMTUNE_ variables if they are set. */
typedef struct {
  size_t size;         /* sizeof(gemmtune_options) */
  const char* device;  /* "cuda:N", or "host" for the CPU */
  const char* db;      /* the database's file, or ":memory:" */
  const char* effort;  /* "quick", "normal" or "exhaustive" */
  const char* on_miss; /* "tune", "untimed" or "fail" */
  int64_t no_borrow;   /* gives each shape only a decision of its own */
} gemmtune_options;

/* The options may be null. */
gemmtune_status gemmtune_open(const gemmtune_options* options, gemmtune_handle* engine);

/* Gives what the engine has gone on without, a line each: a database that it could not read, or a
 * family of kernels that it could not load. The text is "" if there is none, and lasts until the
 * engine is closed. */
gemmtune_status gemmtune_warnings(gemmtune_handle engine, const char** text);

/* Wraps a cudaStream_t, cast to an integer, which is zero for the default stream and on the host.
 * The handle holds the stream's workspace, so keep it, and close it before the stream is destroyed.
 */
gemmtune_status gemmtune_borrow_stream(gemmtune_handle engine, uintptr_t cuda_stream,
                                       gemmtune_handle* stream);

/* Looks up or tunes a row-major shape, such as "16x4096x4096:bf16:nt:epilogue=bias".
 * Each call makes a new handle, so keep the plan, or close it. */
gemmtune_status gemmtune_dispatch(gemmtune_handle engine, const char* shape, gemmtune_handle* plan);

typedef struct {
  void* data;
  size_t bytes;
} gemmtune_buffer;

/* C = act(alpha·op(A)·op(B) + beta·C + bias). Alpha has no default: set it to 1 for a plain
 * product. Without a workspace, the stream's is used. */
typedef struct {
  gemmtune_buffer a, b, c, bias, workspace;
  float alpha, beta;
} gemmtune_operands;

/* Checks the operands and enqueues the GEMM. It works under graph capture, and waits for the GPU
 * only if the workspace must grow and memory has run out. On the host, C is ready on return. */
gemmtune_status gemmtune_run(gemmtune_handle plan, gemmtune_handle stream,
                             const gemmtune_operands* operands);

/* The strings last until the plan is closed. A time that was not measured is zero. */
typedef struct {
  const char *shape, *winner, *source;
  const char* unsettled; /* why the choice was not stored, or "" */
  double us, default_us;
  size_t workspace_bytes;
} gemmtune_description;

gemmtune_status gemmtune_describe(gemmtune_handle plan, gemmtune_description* description);

/* Closing a stream waits for its work. Closing an engine closes its streams and plans too. */
gemmtune_status gemmtune_close(gemmtune_handle handle);

#ifdef __cplusplus
}
#endif
#endif
