// Calls CUDA's driver. It never loads or initializes the driver.
#ifndef SHIM_DRIVER_H
#define SHIM_DRIVER_H

#include <stdbool.h>
#include <stdint.h>

#include "../../libgemmtune/router.h"

enum { STREAM_PER_THREAD = 2 };

// These return why the thread's calls cannot be served, or null.

// Stores the unique ID of the current context, or zero if the program has no driver.
const char* current_context(uint64_t* id);
// Stores the ordinal of the current context's GPU, or GEMMTUNE_NO_DRIVER.
const char* current_gpu(int* ordinal);

bool is_capturing(uintptr_t stream);

// Launches a template's kernel with the given parameter, and reports whether it could.
bool launch_kernel(const gemmtune_template* t, void* param, uintptr_t stream);

#endif
