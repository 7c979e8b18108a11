// Each thread has its own last error. This file is in C because Go has no thread-local variables.
#include <stdio.h>

#include "guard.h"

static _Thread_local char last_error[1024];

const char* gemmtune_last_error(void) { return last_error; }

void gemmtune_set_error(const char* text, int length) {
  snprintf(last_error, sizeof last_error, "%.*s", length, text);
}
