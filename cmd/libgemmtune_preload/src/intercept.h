// Defines the functions that stand in front of cuBLAS's.
#ifndef SHIM_INTERCEPT_H
#define SHIM_INTERCEPT_H

#include <stdatomic.h>

#include "cublas_abi.h"
#include "library.h"
#include "request.h"

// Defines a function under one symbol version.
//
// The expression `library_of(version)` must give a struct with a real_library named `real`, or
// null. The expression `attempt` can use that struct as `library`, and gives a status or PASS_ON.
#define INTERCEPT_VERSION(version, symbol, name, parameters, arguments, library_of, attempt) \
  __asm__(".symver intercept_" #name "_" #version ", " #name symbol);                        \
  __attribute__((visibility("default"))) int intercept_##name##_##version parameters {       \
    static _Atomic(int(*) parameters) real;                                                  \
    __auto_type library = library_of(version);                                               \
    if (library && !real) real = find_function(library->real.handle, #name);                 \
    if (!library || !real) return STATUS_NOT_INITIALIZED;                                    \
    const int status = attempt;                                                              \
    return status == PASS_ON ? real arguments : status;                                      \
  }

// Defines a function once for the callers of each major version, so that each reaches the library
// that it was linked with. A program that was linked with any other version never enters the shim.
#define INTERCEPT(soname, ...)                                      \
  INTERCEPT_VERSION(UNVERSIONED, "@@GEMMTUNE_PRELOAD", __VA_ARGS__) \
  INTERCEPT_VERSION(VERSION_12, "@" soname ".12", __VA_ARGS__)      \
  INTERCEPT_VERSION(VERSION_13, "@" soname ".13", __VA_ARGS__)

#endif
