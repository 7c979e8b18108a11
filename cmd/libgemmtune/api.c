// The functions of gemmtune.h. Each one hands its arguments to a Go function, through a guard.
#include "_cgo_export.h"
#include "guard.h"

// Has room for the arguments of any function.
typedef struct {
  gemmtune_handle handle, stream;
  const void *in, *second_in;
  void* out;
  int64_t number;
} arguments;

// Defines go_NAME, a guarded_function that calls the Go function with fields of the arguments a.
#define GO_FUNCTION(name, ...)                      \
  static gemmtune_status go_##name(void* pointer) { \
    const arguments* a = pointer;                   \
    return gemmtune_go_##name(__VA_ARGS__);         \
  }

GO_FUNCTION(open, a->in, a->out)
GO_FUNCTION(warnings, a->handle, a->out)
GO_FUNCTION(preload, a->handle)
GO_FUNCTION(borrow_stream, a->handle, a->number, a->out)
GO_FUNCTION(dispatch, a->handle, a->in, a->out)
GO_FUNCTION(drain, a->handle, a->number)
GO_FUNCTION(run, a->handle, a->stream, a->in)
GO_FUNCTION(run2, a->handle, a->stream, a->in)
GO_FUNCTION(get_layout, a->in, a->second_in, a->out)
GO_FUNCTION(describe, a->handle, a->out)
GO_FUNCTION(close, a->handle)

int gemmtune_version(void) { return GEMMTUNE_VERSION; }

gemmtune_status gemmtune_open(const gemmtune_options* options, gemmtune_handle* engine) {
  return gemmtune_guard_lengthy(go_open, &(arguments){.in = options, .out = engine});
}

gemmtune_status gemmtune_warnings(gemmtune_handle engine, const char** text) {
  return gemmtune_guard_brief(go_warnings, &(arguments){engine, .out = text});
}

gemmtune_status gemmtune_preload(gemmtune_handle engine) {
  return gemmtune_guard_lengthy(go_preload, &(arguments){engine});
}

gemmtune_status gemmtune_borrow_stream(gemmtune_handle engine, uintptr_t cuda_stream,
                                       gemmtune_handle* stream) {
  arguments a = {engine, .number = cuda_stream, .out = stream};
  return gemmtune_guard_brief(go_borrow_stream, &a);
}

gemmtune_status gemmtune_dispatch(gemmtune_handle engine, const char* shape,
                                  gemmtune_handle* plan) {
  return gemmtune_guard_lengthy(go_dispatch, &(arguments){engine, .in = shape, .out = plan});
}

gemmtune_status gemmtune_drain(gemmtune_handle engine, int64_t timeout_ms) {
  return gemmtune_guard_lengthy(go_drain, &(arguments){engine, .number = timeout_ms});
}

gemmtune_status gemmtune_run(gemmtune_handle plan, gemmtune_handle stream,
                             const gemmtune_operands* operands) {
  return gemmtune_guard_brief(go_run, &(arguments){plan, stream, .in = operands});
}

gemmtune_status gemmtune_run2(gemmtune_handle plan, gemmtune_handle stream,
                              const gemmtune_operands2* operands) {
  return gemmtune_guard_brief(go_run2, &(arguments){plan, stream, .in = operands});
}

gemmtune_status gemmtune_get_layout(const char* shape, const char* operand,
                                    gemmtune_layout* layout) {
  arguments a = {.in = shape, .second_in = operand, .out = layout};
  return gemmtune_guard_brief(go_get_layout, &a);
}

gemmtune_status gemmtune_describe(gemmtune_handle plan, gemmtune_description* description) {
  return gemmtune_guard_brief(go_describe, &(arguments){plan, .out = description});
}

gemmtune_status gemmtune_close(gemmtune_handle handle) {
  return gemmtune_guard_lengthy(go_close, &(arguments){handle});
}
