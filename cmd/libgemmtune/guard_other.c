// The guards exist only on Linux. Elsewhere, signal handlers must follow Go's rules for cgo.
#include "guard.h"

#ifndef __linux__
gemmtune_status gemmtune_guard_brief(guarded_function function, void* arguments) {
  return function(arguments);
}

gemmtune_status gemmtune_guard_lengthy(guarded_function function, void* arguments) {
  return function(arguments);
}
#endif
