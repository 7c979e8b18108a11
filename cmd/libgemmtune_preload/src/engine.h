// Loads libgemmtune, and with it Go's runtime. Nothing does so before the program's first GEMM.
#ifndef SHIM_ENGINE_H
#define SHIM_ENGINE_H

#include "../../libgemmtune/router.h"

// Returns null if the library cannot be loaded. The first call then prints why.
const gemmtune_router* load_engine(void);

// Once the engine has been given up, every call is passed on without being counted. That is also so
// in the child of a fork whose parent had loaded it.
void give_up_engine(void);
bool engine_is_given_up(void);

// Says once that a call was passed on without an engine, if batch invariance was asked for.
void warn_if_invariance_is_lost(void);

#endif
