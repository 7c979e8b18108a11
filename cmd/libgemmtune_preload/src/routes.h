// Remembers the route of each distinct call. It takes no lock, so a fork can never leave it locked.
#ifndef SHIM_ROUTES_H
#define SHIM_ROUTES_H

#include "../../libgemmtune/router.h"

// Returns null if the call is new, or if its route has expired.
const gemmtune_route* find_route(const gemmtune_call* call);

// Reports whether a call's route could be kept. A call that has an obstacle always has room.
bool has_room_for(const gemmtune_call* call);

void keep_route(const gemmtune_call* call, const gemmtune_route* route);

#endif
