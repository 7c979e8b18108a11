// Follows the route of each intercepted call.
#ifndef SHIM_REQUEST_H
#define SHIM_REQUEST_H

#include "../../libgemmtune/router.h"

// In place of one of cuBLAS's statuses, this says that the real library must be called.
enum { PASS_ON = -1 };

#define SCALARS_ON_DEVICE "alpha and beta are in the GPU's memory"

typedef struct request {
  gemmtune_call call;
  gemmtune_pointers pointers;
  const char* cublaslt_path;
  // If not null, this reads what is needed only to serve the call. It returns why the call cannot
  // be served after all, or null.
  const char* (*complete)(struct request*);
} request;

// Serves a call if its route says so. Returns a status for the program, or PASS_ON.
int attempt(request* r);

// Counts a call under a reason whose text is never freed, and returns PASS_ON.
int pass_on(const request* r, const char* obstacle);

#endif
