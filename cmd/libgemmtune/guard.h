// Every call from C into Go goes through a guard, which keeps the program's signal handlers off
// Go's stacks. Those are only a few kilobytes long, so a handler that ran on one would overrun it.
// A guard also refuses to enter Go in the child of a fork, which has none of Go's threads.
#ifndef GEMMTUNE_GUARD_H
#define GEMMTUNE_GUARD_H

#include "gemmtune.h"

#pragma GCC visibility push(hidden)

// Sets the calling thread's last error.
void gemmtune_set_error(const char* text, int length);

// A function that calls Go.
typedef gemmtune_status (*guarded_function)(void* arguments);

// Calls a function with signals blocked. They are delivered when it returns, so it must be brief.
gemmtune_status gemmtune_guard_brief(guarded_function function, void* arguments);

// Calls a function with only those signals blocked that have a handler, so that Ctrl-C can still
// kill the program meanwhile. Finding them takes a system call for each signal.
gemmtune_status gemmtune_guard_lengthy(guarded_function function, void* arguments);

#pragma GCC visibility pop
#endif
